"""Conversion of torch's legacy checkpoint format to its zip format, without unpickling anything.

From version 2.16, `torch.load(weights_only=True)` refuses the format that torch wrote before 1.6. A legacy file is
five pickles (magic number, format version, system information, the object, the storage keys) followed by the storages.
The object's pickle is valid in a zip archive once each storage reference has lost its last field.
"""

import pickletools
import zipfile
from dataclasses import dataclass
from io import BytesIO
from typing import IO, Any

from torch.serialization import StorageType

# The first pickle without its two protocol bytes: a LONG1 opcode with torch's magic number.
_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_HEADER_PICKLE_COUNT = 3
# The opcodes of a storage reference: MARK, "storage", type, key, location, element count, view, TUPLE.
_REFERENCE_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class _Instruction:
    """One opcode of a pickle, with its argument and its byte offset in the stream."""

    opcode: str
    argument: Any
    offset: int


@dataclass(frozen=True, kw_only=True)
class _ObjectPickle:
    """The object's pickle as the zip format stores it, and the bytes per element for each storage key."""

    content: bytes
    element_sizes: dict[str, int]


def is_legacy_format(stream: IO[bytes]) -> bool:
    """Check whether a legacy checkpoint starts at the position of `stream`, which is left unchanged."""
    position = stream.tell()
    header = stream.read(2 + len(_MAGIC))
    stream.seek(position)
    return header[2:] == _MAGIC


def _parse_pickle(stream: IO[bytes]) -> list[_Instruction]:
    """Parse one pickle. Memo writes are omitted, and a memo read gets the argument of the memoized instruction."""
    instructions: list[_Instruction] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, offset in pickletools.genops(stream):
        if opcode.name.endswith("PUT"):
            memo[argument] = instructions[-1].argument
            continue
        value = memo[argument] if opcode.name.endswith("GET") else argument
        instructions.append(_Instruction(opcode=opcode.name, argument=value, offset=offset or 0))
    return instructions


def _get_element_size(storage_class: str) -> int:
    """Return the bytes per element for the argument of a GLOBAL opcode, such as "torch FloatStorage"."""
    name = storage_class.split()[-1]
    return 1 if name == "UntypedStorage" else int(StorageType(name).dtype.itemsize)


def _convert_object_pickle(stream: IO[bytes]) -> _ObjectPickle:
    """Read the object's pickle from `stream`, and remove the last field of each storage reference."""
    start = stream.tell()
    instructions = _parse_pickle(stream)
    length = stream.tell() - start
    stream.seek(start)
    content = bytearray(stream.read(length))
    element_sizes: dict[str, int] = {}
    # In reverse, so that a deletion does not move the remaining offsets.
    for index in reversed(range(_REFERENCE_LENGTH, len(instructions))):
        if instructions[index].opcode != "BINPERSID":
            continue
        _, tag, storage_class, key, _, _, view, _ = instructions[index - _REFERENCE_LENGTH : index]
        # Any other reference, such as a module's source, is left for the weights-only unpickler to refuse.
        if tag.argument == "storage" and view.opcode == "NONE":
            element_sizes[key.argument] = _get_element_size(storage_class.argument)
            del content[view.offset - start]
    return _ObjectPickle(content=bytes(content), element_sizes=element_sizes)


def _read_bytes(stream: IO[bytes], byte_count: int) -> bytes:
    """Read exactly `byte_count` bytes from `stream`."""
    content = stream.read(byte_count)
    if len(content) != byte_count:
        raise ValueError(f"the file is truncated: expected {byte_count} more bytes, got {len(content)}")
    return content


def convert_to_zip_format(stream: IO[bytes]) -> BytesIO:
    """Read a legacy checkpoint from `stream`, and return the equivalent zip archive in memory.

    Raises:
        ValueError: If the checkpoint is truncated or malformed, or has storage views from before torch 0.4.
    """
    for _ in range(_HEADER_PICKLE_COUNT):
        _parse_pickle(stream)
    object_pickle = _convert_object_pickle(stream)
    element_sizes = object_pickle.element_sizes
    keys = [instruction.argument for instruction in _parse_pickle(stream) if isinstance(instruction.argument, str)]
    if set(keys) != element_sizes.keys():
        raise ValueError("the file has storage views, which torch wrote before version 0.4, or is damaged")
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", object_pickle.content)
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/version", "3\n")
        for key in keys:
            element_count = int.from_bytes(_read_bytes(stream, 8), "little")
            archive.writestr(f"archive/data/{key}", _read_bytes(stream, element_count * element_sizes[key]))
    buffer.seek(0)
    return buffer
