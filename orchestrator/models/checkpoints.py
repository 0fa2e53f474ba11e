"""Reading of pickled checkpoints without executing any code that they contain."""

import logging
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from safetensors.torch import load_file

from .legacy_format import convert_to_zip_format, is_legacy_format

logger = logging.getLogger(__name__)

_NUMERIC_DTYPE_CODES = "?bBhHiIlLqQefdFD"
# This matches the classes in which training scripts save their configuration and history.
_METADATA_CLASS_PATTERN = (
    r"argparse\.Namespace|types\.SimpleNamespace|collections\.defaultdict|typing\.Any|"
    r"builtins\.(dict|list|int|float)"
    r"|numpy\.ndarray|numpy\._?core\.multiarray\._reconstruct"
    r"|(pathlib|datetime|omegaconf|easydict|yacs|lightning|pytorch_lightning|lightning_fabric)\.[\w.]+"
)
_MAX_ERROR_LENGTH = 300


def read_checkpoint(path: Path) -> Any:
    """Read a safetensors or PyTorch checkpoint onto the CPU, whichever device it was saved from.

    Training metadata beside the weights is replaced by placeholders, so its classes are neither imported nor called.

    Raises:
        pickle.UnpicklingError: If the checkpoint contains any other object.
    """
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    placeholders: dict[str, type] = {}
    # torch reports one rejected class at a time, so the load is retried with a placeholder for each.
    while True:
        safe_globals: list[Any] = [(placeholder, name) for name, placeholder in placeholders.items()]
        try:
            with allow_numpy_scalars(), torch.serialization.safe_globals(safe_globals):
                return _load_any_format(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            class_name = _parse_rejected_global(error)
            if class_name is None:
                raise
            # torch's message omits the module of a built-in class.
            if "." not in class_name:
                class_name = f"builtins.{class_name}"
            if class_name in placeholders or not re.fullmatch(_METADATA_CLASS_PATTERN, class_name):
                raise
            logger.info("%s contains training metadata of type %s, which is skipped.", path, class_name)
            placeholders[class_name] = _create_placeholder_class(class_name)


@contextmanager
def accept_legacy_format() -> Iterator[None]:
    """Let `torch.load` read legacy checkpoints, for the hubs and the user's model file, which call it directly."""
    original_load = torch.load
    torch.load = _load_any_format
    try:
        yield
    finally:
        torch.load = original_load


def allow_numpy_scalars() -> AbstractContextManager[object]:
    """Let `torch.load` read numeric NumPy scalars, such as an accuracy that was saved beside the weights."""
    safe_globals: list[Any] = [
        (_create_numeric_scalar, "numpy.core.multiarray.scalar"),
        # torch keeps one name for each function, so the second name needs a separate function object.
        (lambda dtype, content: _create_numeric_scalar(dtype, content), "numpy._core.multiarray.scalar"),
        np.dtype,
        *{type(np.dtype(code)) for code in _NUMERIC_DTYPE_CODES},
    ]
    return torch.serialization.safe_globals(safe_globals)


def format_load_error(error: Exception) -> str:
    """Format why a checkpoint could not be read. torch's message is long and advises a load that executes code."""
    if rejected_global := _parse_rejected_global(error):
        return f"it holds a {rejected_global}, and loading that could run code"
    if "not in the zipfile format" in str(error):
        return "it is not a checkpoint in either of torch's formats"
    unpickler_error = re.search(r"WeightsUnpickler error:\s*(.+)", str(error))
    message = f"it is not a checkpoint: {unpickler_error[1]}" if unpickler_error else " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:_MAX_ERROR_LENGTH]}"


def _parse_rejected_global(error: Exception) -> str | None:
    """Return the class or function that the weights-only unpickler rejected, or None for any other `error`."""
    match = re.search(r"GLOBAL (\S+)", str(error))
    return match[1] if match else None


def _create_numeric_scalar(dtype: np.dtype[Any], content: bytes) -> Any:
    """Replace NumPy's scalar constructor, which also accepts arbitrary objects."""
    if dtype.char not in _NUMERIC_DTYPE_CODES:
        raise ValueError(f"it holds a NumPy scalar of dtype {dtype}, but only numeric dtypes are allowed")
    return np.frombuffer(content, dtype)[0]


class _Placeholder:
    """A substitute for a metadata object, which discards the pickled arguments and state."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _create_placeholder_class(class_name: str) -> type:
    """Create a separate class for `class_name`, because torch keeps one name for each class."""
    if class_name.lower().endswith(("dict", "cfgnode")):
        # The weights-only unpickler sets items only on the dictionary types that it knows.
        return type("PlaceholderDict", (), {"__new__": lambda cls, *arguments: OrderedDict()})
    return type("Placeholder", (_Placeholder,), {})


def _load_any_format(f: str | PathLike[str] | IO[bytes], *arguments: Any, **options: Any) -> Any:
    """Call `torch.load`, whose parameter name `f` is kept. A legacy file is converted for a weights-only load."""
    if options.get("weights_only") is not False and "pickle_module" not in options:
        with Path(f).open("rb") if isinstance(f, str | PathLike) else nullcontext(f) as stream:
            if is_legacy_format(stream):
                f = convert_to_zip_format(stream)
                options["mmap"] = False
    return torch.serialization.load(f, *arguments, **options)
