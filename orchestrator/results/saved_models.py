"""Reading the safetensors header of a saved model without importing torch."""

import json
from typing import Any

import pyarrow as pa

# The metadata key that says whether loading the weights into the source model gives the adapted model.
RESTORES_MODEL_KEY = "restores_the_adapted_model"
# A safetensors file starts with the size of its JSON header, as a little-endian integer of this many bytes.
_PREFIX_BYTES = 8


class DamagedModelError(Exception):
    """A saved model has an invalid header, or a size that does not match its header."""


def read_model_metadata(file: pa.NativeFile) -> dict[str, Any]:
    """Return the metadata of the safetensors `file`, reading only its header.

    Raises:
        DamagedModelError: If the header is invalid or the file does not have the size that the header implies.
    """
    file_size = file.size()
    header_size = int.from_bytes(file.read(_PREFIX_BYTES), "little")
    header = file.read(min(header_size, file_size))
    try:
        entries = json.loads(header)
        metadata = dict(entries.pop("__metadata__"))
        data_size = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedModelError(f"invalid header: {type(error).__name__}: {error}") from error
    expected_size = _PREFIX_BYTES + len(header) + data_size
    if file_size != expected_size:
        raise DamagedModelError(f"expected {expected_size} bytes, got {file_size}")
    return metadata
