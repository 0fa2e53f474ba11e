"""A sweep stops early if all its trials would fail, and only then."""

import pytest
from local_sweeps import run_locally, write_failing_study

from paretotta.orchestrator.errors import ExecutionError

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]


def test_error_in_all_variants_aborts_sweep(tmp_path):
    study = write_failing_study(
        tmp_path, "KeyError('injected')", tag_count=3, failing_tag_count=3, seed=list(range(20))
    )
    with (
        pytest.warns(UserWarning, match="Stopping, because the 52 other trials"),
        pytest.raises(ExecutionError, match="0 done, 0 running, 8 failed, 52 missing"),
    ):
        run_locally(study)


def test_error_in_first_variants_does_not_abort_sweep(tmp_path):
    study = write_failing_study(
        tmp_path, "KeyError('injected')", tag_count=3, failing_tag_count=2, seed=list(range(10))
    )
    with pytest.raises(ExecutionError, match="10 done, 0 running, 20 failed, 0 missing"):
        run_locally(study)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("RuntimeError('put_ does not have a deterministic implementation, but')", "`deterministic: false`"),
        ("torch.AcceleratorError('CUDA error: no kernel image is available for execution on the device')", "cu126"),
    ],
)
def test_gpu_setup_error_aborts_sweep_and_is_explained_once(tmp_path, error, remedy):
    with (
        pytest.warns(UserWarning, match="Stopping, because the 4 other trials"),
        pytest.raises(ExecutionError, match="1 failed, 4 missing") as raised,
    ):
        run_locally(write_failing_study(tmp_path, error, seed=list(range(5))))
    assert str(raised.value).count(remedy) == 1
