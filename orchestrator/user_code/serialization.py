"""Serializing an object by value, so that each trial gets its own copy and cannot affect the next trial."""

import linecache
import logging
import marshal
import pickle
from collections.abc import Iterable, Mapping
from io import BytesIO
from types import CodeType
from typing import Any

import cloudpickle

from paretotta.orchestrator.errors import StudyError

from .modules import get_top_level_name

logger = logging.getLogger(__name__)


class SerializedObject:
    """A snapshot of an object, which can be sent to workers and deserialized any number of times.

    An object that cannot be pickled is kept by reference instead. It can then be used only in this process.

    Args:
        value: The object to serialize.
        sources: The source text of the user's files, by path. It is kept as it was read, because the files may be
            edited during a sweep.
        packages: The names of the top-level modules of those files.
    """

    def __init__(self, value: Any, sources: Mapping[str, str] | None = None, packages: Iterable[str] = ()) -> None:
        self.sources = dict(sources or {})
        self.packages = frozenset(packages)
        self._pickle_bytes: bytes | None = None
        self._unpicklable_value: Any = None
        self._pickling_error: str | None = None

        buffer = BytesIO()
        pickler = _UserCodePickler(buffer, self.packages)
        try:
            pickler.dump(value)
            pickler.dump(dict(pickler.class_attribute_names))
            self._pickle_bytes = buffer.getvalue()
        except Exception as error:  # A user's object may raise any exception while it is pickled.
            # This is not a warning, because a local run supports it and `validate_serializable` rejects any other.
            logger.info(
                "An object of type %s cannot be pickled, so only this process can use it: %s: %s",
                type(value).__name__,
                type(error).__name__,
                error,
            )
            self._unpicklable_value = value
            self._pickling_error = str(error)

    def deserialize(self) -> Any:
        """Return a new copy of the object.

        An unpicklable `nn.Module` is cloned, and any other unpicklable object is returned without a copy.
        """
        for path, text in self.sources.items():
            # Tracebacks read this cache. An entry whose modification time is None is never compared with the file.
            linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
        if self._pickle_bytes is None:
            return _clone_if_module(self._unpicklable_value)
        unpickler = pickle.Unpickler(BytesIO(self._pickle_bytes))
        value = unpickler.load()
        _remove_added_class_attributes(unpickler.load())
        return value

    def validate_serializable(self, name: str) -> None:
        """Raise a `StudyError` that calls the object `name` if it could not be pickled."""
        if self._pickle_bytes is None:
            raise StudyError(
                f"{name} cannot be sent to the workers ({self._pickling_error}). Make it picklable, or use --local."
            )


class _UserCodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that keeps the filenames of code objects and pickles plain tensors as NumPy arrays.

    Attributes:
        class_attribute_names: The attribute names of each class of `user_packages` that has been pickled.
    """

    def __init__(self, file: BytesIO, user_packages: frozenset[str]) -> None:
        # The import is deferred, because reading a study must not import torch.
        from torch import Tensor

        super().__init__(file)
        self.class_attribute_names: dict[type, set[str]] = {}
        self._tensor_type = Tensor
        self._user_packages = user_packages
        self._has_logged_tensor_fallback = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle would drop the filename, which tracebacks and the hash of the syntax tree need.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is self._tensor_type and _is_plain_cpu_tensor(value):
            # torch's own pickling creates an archive for each tensor, which is several times slower.
            try:
                return _create_tensor, (value.numpy(),)
            except (TypeError, RuntimeError) as error:  # NumPy lacks some dtypes, such as bfloat16.
                if not self._has_logged_tensor_fallback:
                    self._has_logged_tensor_fallback = True
                    logger.debug("Using torch's pickling for tensors that NumPy cannot represent: %s", error)
        if isinstance(value, type) and get_top_level_name(value.__module__) in self._user_packages:
            self.class_attribute_names[value] = set(vars(value))
        return super().reducer_override(value)


def _is_plain_cpu_tensor(tensor: Any) -> bool:
    """Return whether `tensor` has no state that would be lost in a NumPy array."""
    return bool(
        not vars(tensor)
        and str(tensor.layout) == "torch.strided"
        and not tensor.requires_grad
        and tensor.is_cpu
        and tensor.is_contiguous()
    )


def _create_tensor(array: Any) -> Any:
    import torch

    # The data is copied to torch's allocator, because the choice of kernels and their rounding depend on alignment.
    return torch.tensor(array, device="cpu")


def _remove_added_class_attributes(original_names_by_class: Mapping[type, set[str]]) -> None:
    """Delete the attributes that were added to the user's classes after they were pickled.

    cloudpickle reuses a class that still exists in this process. It restores the pickled attributes but keeps new ones.
    """
    for user_class, original_names in original_names_by_class.items():
        for name in set(vars(user_class)) - original_names:
            if not name.startswith(("__", "_abc")):
                delattr(user_class, name)


def _clone_if_module(value: Any) -> Any:
    # The imports are deferred, because reading a study must not import torch.
    from torch import nn

    from paretotta.methods.integration import clone_model

    return clone_model(value) if isinstance(value, nn.Module) else value
