"""Tests of downloading and extracting a benchmark, against a loopback server."""

import hashlib
import logging
import multiprocessing
import tarfile
import time
from contextlib import contextmanager
from io import BytesIO

import pytest
from input_files import write_arrays, write_class_directories
from servers import serve_http

from paretotta.datasets import download
from paretotta.datasets.benchmarks import fetch_benchmark, find_missing_data
from paretotta.datasets.catalog import BENCHMARKS, Archive, Benchmark
from paretotta.datasets.errors import DataError
from paretotta.datasets.layouts import open_dataset


def create_tar(directory, member_name):
    buffer = BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar_file:
        tar_file.add(directory, member_name)
    return buffer.getvalue()


def create_archive(url, content, corruptions):
    return Archive(url=url, size=len(content), md5=hashlib.md5(content).hexdigest(), corruptions=corruptions)


def patch_cifar10_c(monkeypatch, archive):
    benchmark = Benchmark(
        directory_name="CIFAR-10-C", class_count=10, image_count=40, image_size=8, archives=(archive,)
    )
    monkeypatch.setitem(BENCHMARKS, "cifar10-c", benchmark)


@pytest.fixture
def content(tmp_path):
    """The bytes of a valid archive with the corruptions fog and snow."""
    return create_tar(write_arrays(tmp_path / "source", image_size=16), "CIFAR-10-C")


@pytest.fixture
def dataset_directory(tmp_path):
    return tmp_path / "root/CIFAR-10-C"


@pytest.fixture
def serve_benchmark(monkeypatch):
    @contextmanager
    def serve_bodies(content, bodies, corruptions=("fog", "snow")):
        """Serve `content` as cifar10-c, and yield the list of the byte offsets of the requests.

        Request i receives `bodies[i]`, and the last body is repeated. A body that is a prefix of `content` is served
        from the requested offset, and simulates an interrupted connection if it is shorter.
        """
        offsets = []

        def handle_request(request):
            offset = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
            body = bodies[min(len(offsets), len(bodies) - 1)]
            offsets.append(offset)
            if not content.startswith(body):
                return 200, body, len(body)
            return 206, body[offset:], len(content) - offset

        with serve_http(handle_request) as url:
            patch_cifar10_c(monkeypatch, create_archive(f"{url}/data.tar", content, corruptions))
            yield offsets

    return serve_bodies


def test_interrupted_download_resumes(tmp_path, dataset_directory, content, serve_benchmark, monkeypatch):
    from paretotta.orchestrator.cli.data import fetch as run_fetch_command

    monkeypatch.setenv("PARETOTTA_DATA", str(dataset_directory.parent))
    with serve_benchmark(content, [content[:140_000], content]) as offsets:
        run_fetch_command("CIFAR-10-C", ["fog"])
        directory = fetch_benchmark("cifar10-c", dataset_directory, ["fog", "snow"])
    assert len(offsets) == 2
    assert 100_000 < offsets[1] <= 140_000
    assert not list(tmp_path.rglob("*.part"))
    assert len(open_dataset(directory).get_images("snow", 5).labels) == 40


@pytest.mark.parametrize(
    ("fault", "message"), [("truncated", "Could not download"), ("corrupt", "checksum"), ("html", "error page")]
)
def test_failed_download_installs_nothing_and_next_attempt_succeeds(
    dataset_directory, content, serve_benchmark, fault, message
):
    faulty_bodies = {
        "truncated": [content[:140_000]] * 4,
        "corrupt": [content[:-1] + b"x"],
        "html": [b"<html>Busy</html>"],
    }[fault]
    messages = []
    with serve_benchmark(content, [*faulty_bodies, content]) as offsets:
        with pytest.raises(DataError, match=message):
            fetch_benchmark("cifar10-c", dataset_directory, ["fog"], messages.append)
        assert "GB" in messages[0]
        assert not list(dataset_directory.parent.glob("[!.]*"))
        directory = fetch_benchmark("cifar10-c", dataset_directory, ["fog"])
        assert open_dataset(directory).corruptions == ["snow", "fog"]
    assert (offsets[-1] > 0) == (fault == "truncated")


def test_path_traversal_in_archive_is_rejected(tmp_path, dataset_directory, serve_benchmark):
    content = create_tar(write_arrays(tmp_path / "source"), "../../escaped")
    with serve_benchmark(content, [content]), pytest.raises(DataError, match="extracted safely"):
        fetch_benchmark("cifar10-c", dataset_directory, ["fog"])
    assert not list(tmp_path.rglob("escaped"))


def test_symlink_in_archive_is_rejected(tmp_path, dataset_directory, serve_benchmark):
    (write_arrays(tmp_path / "source") / "link").symlink_to(tmp_path)
    content = create_tar(tmp_path / "source", "CIFAR-10-C")
    with serve_benchmark(content, [content]), pytest.raises(DataError, match="is a link"):
        fetch_benchmark("cifar10-c", dataset_directory, ["fog"])


def test_concurrent_processes_download_once_despite_stale_staging_directory(
    dataset_directory, content, serve_benchmark
):
    write_arrays(dataset_directory.with_name(".CIFAR-10-C.partial") / "unpacked")
    with serve_benchmark(content, [content]) as offsets:
        assert find_missing_data("cifar10-c", dataset_directory, [("fog", 5)]).archives
        context = multiprocessing.get_context("fork")
        processes = [
            context.Process(target=fetch_benchmark, args=("cifar10-c", dataset_directory, ["fog"])) for _ in range(3)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert len(offsets) == 1


def test_image_archive_is_merged_into_existing_directory(tmp_path, serve_benchmark, monkeypatch):
    from paretotta.orchestrator.study.benchmark_directories import get_benchmark_directory

    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path / "root"))
    write_class_directories(tmp_path / "root/cifar10_c/gaussian_noise/5")
    content = create_tar(write_class_directories(tmp_path / "source/fog/5").parent, "fog")
    with serve_benchmark(content, [content], ("fog",)):
        directory = fetch_benchmark("cifar10-c", get_benchmark_directory("cifar10-c"), ["fog"], severities=[5])
    assert directory.name == "cifar10_c"
    assert open_dataset(directory).corruptions == ["gaussian_noise", "fog"]


def test_only_requested_severities_are_extracted(tmp_path, serve_benchmark):
    for corruption in ("fog", "snow"):
        for severity in (3, 5):
            write_class_directories(tmp_path / f"source/{corruption}/{severity}")
    content = create_tar(tmp_path / "source", ".")
    directory = tmp_path / "root/tree"
    with serve_benchmark(content, [content]) as offsets:
        for severities in ([5], [5], [3, 5]):
            fetch_benchmark("cifar10-c", directory, ["fog"], severities=severities)
            extracted = sorted(str(path.relative_to(directory)) for path in directory.glob("*/*"))
            assert extracted == [f"fog/{severity}" for severity in severities]
    assert len(offsets) == 2
    assert len(open_dataset(directory).get_images("fog", 3).labels) == 40


@pytest.mark.parametrize("rejection_count", [3, 99])
def test_rate_limited_download_backs_off_and_sets_user_agent(dataset_directory, content, monkeypatch, rejection_count):
    user_agents = []
    delays_seconds = []
    monkeypatch.setattr(time, "sleep", delays_seconds.append)

    def handle_request(request):
        user_agents.append(request.headers["User-Agent"])
        if len(user_agents) == 1:
            return 429, b"", 0, ("Retry-After", "37")
        if len(user_agents) <= rejection_count:
            return 403, b"", 0
        return 200, content, len(content)

    with serve_http(handle_request) as url:
        patch_cifar10_c(monkeypatch, create_archive(f"{url}/data.tar", content, ("fog",)))
        if rejection_count < download.RETRY_POLICY.total:
            fetch_benchmark("cifar10-c", dataset_directory, ["fog"])
        else:
            message = rf"{url}/data.tar \(403.*manually, and extract it into {dataset_directory}"
            with pytest.raises(DataError, match=message):
                fetch_benchmark("cifar10-c", dataset_directory, ["fog"])
    assert delays_seconds == [37, 2, 4, 8, 16][:rejection_count]
    assert all(user_agent.startswith("paretotta/") for user_agent in user_agents)


def test_retry_and_resumption_are_logged_without_credentials(tmp_path, content, caplog):
    caplog.set_level(logging.DEBUG, logger="paretotta")
    # The last response has status 200 instead of 206, as from a server that ignores the Range header.
    responses = iter([(503, b"", 0), (206, content[:140_000], len(content)), (200, content, len(content))])
    path = tmp_path / "data.part"
    with serve_http(lambda request: next(responses)) as url:
        authenticated_url = url.replace("://", "://alice:hunter2@") + "/data.tar?token=swordfish"
        archive = create_archive(authenticated_url, content, ("fog",))
        download.download_archive(archive, path, lambda downloaded_bytes, total_bytes: None)
    assert path.read_bytes() == content
    records = [record for record in caplog.records if record.name == download.__name__]
    expected_phrases = [
        "HTTP status 503",
        "interrupted by ChunkedEncodingError",
        "Resuming",
        "ignored the Range header",
    ]
    for record, phrase in zip(records, expected_phrases, strict=True):
        assert record.levelname == "INFO"
        assert phrase in record.getMessage()
    for secret in ("alice", "hunter2", "swordfish"):
        assert secret not in caplog.text
