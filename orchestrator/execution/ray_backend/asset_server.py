"""The actor that serves the driver's models, checkpoints and data files, so that workers need no shared directory."""

import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

if TYPE_CHECKING:
    from paretotta.datasets.images import StoredImages

MAX_PAGE_BYTES = 32 << 20


@dataclass(frozen=True, kw_only=True)
class FileCursor:
    """A position in a dataset's files: an index into `StoredImages.names`, and a byte offset into that file."""

    file_index: int = 0
    offset: int = 0


class FileChunk(NamedTuple):
    """Bytes to append to the file with the relative path `name`."""

    name: str
    content: bytes


@dataclass(frozen=True, kw_only=True)
class FilePage:
    """Consecutive bytes of a dataset's files. `next_cursor` is the start of the next page, or None at the end."""

    chunks: list[FileChunk]
    next_cursor: FileCursor | None


@dataclass(frozen=True, kw_only=True)
class OutputLocation:
    """The file that an actor's output goes to. After a crash, it is the only record of the cause."""

    node_id: str
    path: str


class AssetServer:
    """An actor on the driver's node that stores assets by key.

    It also passes output locations and stall reports from the actors to the scheduler, because an actor cannot report
    through Tune in the middle of a step.
    """

    def __init__(self) -> None:
        self._references: dict[str, Any] = {}
        self._output_locations: dict[str, OutputLocation] = {}
        self._stalled_ids: list[str] = []

    def put_asset(self, key: str, content: bytes) -> None:
        self._references[key] = ray.put(content)

    def get_reference(self, key: str, remove: bool = False) -> list[Any]:
        """Return the object reference of an asset, and forget the asset if `remove` is set.

        The reference is wrapped in a list, so that Ray passes it unresolved and each node's object store fetches the
        bytes only once.
        """
        reference = self._references.pop(key) if remove else self._references[key]
        return [reference]

    def set_output_location(self, trial_id: str, location: OutputLocation) -> None:
        self._output_locations[trial_id] = location

    def pop_output_location(self, trial_id: str) -> OutputLocation | None:
        return self._output_locations.pop(trial_id, None)

    def report_stall(self, trial_id: str) -> None:
        self._stalled_ids.append(trial_id)

    def pop_stalled_ids(self) -> list[str]:
        stalled_ids = self._stalled_ids
        self._stalled_ids = []
        return stalled_ids

    def has_data_changed(self, key: str) -> bool:
        """Return whether the driver's files of the `DataAsset` under `key` no longer have that fingerprint."""
        from paretotta.datasets.fingerprint import compute_fingerprint

        return compute_fingerprint(self._load_images(key)) != key

    def read_file_page(self, key: str, cursor: FileCursor) -> FilePage:
        """Read up to MAX_PAGE_BYTES from the files of the `DataAsset` under `key`, starting at `cursor`."""
        images = self._load_images(key)
        chunks = []
        offset = cursor.offset
        remaining_bytes = MAX_PAGE_BYTES
        for file_index in range(cursor.file_index, len(images.names)):
            name = images.names[file_index]
            with (images.directory / name).open("rb") as file:
                file.seek(offset)
                content = file.read(remaining_bytes)
            chunks.append(FileChunk(name=name, content=content))
            remaining_bytes -= len(content)
            if remaining_bytes == 0:
                next_cursor = FileCursor(file_index=file_index, offset=offset + len(content))
                return FilePage(chunks=chunks, next_cursor=next_cursor)
            offset = 0
        return FilePage(chunks=chunks, next_cursor=None)

    # The annotation is quoted, because Ray inspects the signatures of an actor's methods.
    def _load_images(self, key: str) -> "StoredImages":  # noqa: UP037
        content: bytes = ray.get(self._references[key])
        images: StoredImages = pickle.loads(content).images
        return images


def create_asset_server_name() -> str:
    """Create a name that is unique among the drivers on a cluster."""
    return f"paretotta-{uuid4().hex}"


def start_asset_server(name: str) -> Any:
    """Start an `AssetServer` called `name` on this node, and return its actor handle."""
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(AssetServer).options(name=name, num_cpus=0, scheduling_strategy=this_node).remote()
