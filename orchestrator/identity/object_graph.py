"""The hash of an object and of the user's code that is reachable from it.

A member of a class, a Python module or a model is hashed only if reachable code references its name. A function that is
never called therefore does not affect the hash. Neither does the `__init__` of an existing instance, whose attributes
are hashed instead.
"""

import hashlib
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from paretotta.methods.integration import is_scripted
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.user_code.modules import is_user_import

from .digests import DIGEST_LENGTH, hash_tensor
from .functions import FunctionAnalysis, analyze_function
from .members import (
    get_closure_variables,
    get_module_attributes,
    list_module_hooks,
    list_object_parts,
    select_class_members,
)
from .reachable_code import ReachableCode


class _MemoEntry(NamedTuple):
    """The token that is hashed for an object. The entry keeps `referent` alive, so that its `id` is not reused."""

    token: int | str
    referent: Any


class ObjectGraphHash:
    """The hash of an object graph, which the constructor computes.

    Args:
        root: The object to hash, such as a model, a class or a function.
        packages: The names of the user's top-level modules. Code from any other module is hashed by name only.
        with_state: Whether to hash the parameters, buffers and data attributes of each `nn.Module`.

    Attributes:
        digest: The hash.
        reachable_code: The user's code that is reachable from `root`.

    Raises:
        StudyError: If a reachable function imports one of the user's modules when it is called.
    """

    def __init__(self, root: Any, packages: Collection[str], with_state: bool = True) -> None:
        self._packages = packages
        self._with_state = with_state
        self._tensor_digests: dict[int, _MemoEntry] = {}
        self.reachable_code = ReachableCode()
        # Each function that is reached may reference further members, so the traversal is repeated to a fixed point.
        while self._traverse(root):
            pass
        self.digest = self._hasher.hexdigest()[:DIGEST_LENGTH]

    @property
    def reads_external_inputs(self) -> bool:
        """Whether the reachable code may read a file or an environment variable when it is called."""
        return self.reachable_code.reads_external_inputs

    def _traverse(self, root: Any) -> bool:
        """Hash `root` with a new hasher, and return whether the set of referenced names grew."""
        self._hasher = hashlib.sha256()
        self._visit_indices: dict[int, _MemoEntry] = {}
        self._visited_classes: set[type] = set()
        code = self.reachable_code
        name_count = len(code.referenced_names)
        had_dynamic_lookup = code.has_dynamic_lookup
        self._add(root)
        return len(code.referenced_names) != name_count or code.has_dynamic_lookup != had_dynamic_lookup

    def _write(self, *tokens: object) -> None:
        self._hasher.update(repr(tokens).encode(errors="backslashreplace"))

    def _is_user_module(self, module_name: str | None) -> bool:
        return (module_name or "").partition(".")[0] in self._packages

    def _add(self, value: Any) -> None:
        """Hash `value`. Immutable built-in values are hashed by content, and a repeated object by its visit index."""
        if isinstance(value, str | PurePath):
            self._add_string(str(value))
        elif value is None or isinstance(value, bool | int | float | complex | bytes):
            self._write(value)
        elif type(value) is tuple:
            self._add_sequence("tuple", value)
        elif id(value) in self._visit_indices:
            self._write("again", self._visit_indices[id(value)].token)
        else:
            self._visit_indices[id(value)] = _MemoEntry(token=len(self._visit_indices), referent=value)
            self._add_object(value)

    def _add_sequence(self, tag: str, values: Iterable[Any]) -> None:
        self._write(tag)
        for value in values:
            self._add(value)
        self._write("end")

    def _add_members(self, members: Mapping[str, Any]) -> None:
        for name in sorted(members):
            self._write(name)
            self._add(members[name])

    def _add_referenced_members(self, members: Mapping[str, Any]) -> None:
        self._add_members({name: value for name, value in members.items() if self.reachable_code.is_referenced(name)})

    def _add_string(self, string: str) -> None:
        """Hash `string` without a leading source directory of the user's, so that the project can be moved."""
        self.reachable_code.strings.add(string)
        for directory in sorted(self.reachable_code.source_directories, reverse=True):
            if len(directory.parts) > 1:
                string = string.removeprefix(str(directory))
        self._write(string)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._write(value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        elif isinstance(value, nn.Module):
            self._add_torch_module(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value, is_called=True)
        elif isinstance(value, ModuleType):
            self._write(value.__name__)
            if self._is_user_module(value.__name__):
                self._add_referenced_members(vars(value))
        elif isinstance(value, set | frozenset):
            # The iteration order of a set differs between processes.
            self._add_sequence("set", sorted(value, key=repr))
        else:
            self._add_sequence(type(value).__name__, list_object_parts(value))

    def _add_tensor(self, tensor: Tensor) -> None:
        """Hash `tensor`. Its digest is computed once for all traversals."""
        if id(tensor) not in self._tensor_digests:
            self._tensor_digests[id(tensor)] = _MemoEntry(token=hash_tensor(tensor), referent=tensor)
        self._write(self._tensor_digests[id(tensor)].token)

    def _add_torch_module(self, module: nn.Module) -> None:
        self._add_class(type(module), is_called=False)
        attributes = get_module_attributes(module)
        self._add_sequence("hooks", list_module_hooks(module))
        self._add_members(
            {
                name: value
                for name, value in attributes.items()
                if isinstance(value, FunctionType | MethodType | partial)
            }
        )
        if is_scripted(module):
            self._write(getattr(module, "code", None))
        if self._with_state:
            self._add_members(dict(module.named_parameters(recurse=False, remove_duplicate=False)))
            self._add_members(dict(module.named_buffers(recurse=False, remove_duplicate=False)))
            self._add_referenced_members(attributes)
        self._add_sequence("children", module.named_children())

    def _add_class(self, cls: type, *, is_called: bool) -> None:
        """Hash `cls`. `is_called` is False if the class is reached only as the type of an existing instance."""
        self._write(cls.__name__)
        user_bases = [base for base in cls.__mro__ if self._is_user_module(base.__module__)]
        if not user_bases or (not is_called and cls in self._visited_classes):
            return
        self._visited_classes.add(cls)
        library_bases = [base for base in cls.__mro__ if base not in user_bases]
        self._write([base.__name__ for base in cls.__mro__[: len(user_bases) + 1]])
        for owner in user_bases:
            members = select_class_members(
                cls,
                owner,
                library_bases=library_bases,
                is_called=is_called,
                is_referenced=self.reachable_code.is_referenced,
            )
            self._add_members(members)

    def _add_function(self, function: FunctionType) -> None:
        if self._is_user_module(function.__globals__.get("__name__")):
            self._add_user_function(function)
            return
        self._write(function.__name__)
        # The closure of a library's decorator holds the user's function.
        variables = get_closure_variables(function).values()
        wrapped = [value for value in variables if isinstance(value, FunctionType | MethodType | nn.Module)]
        self._add_sequence("wraps", wrapped)

    def _add_user_function(self, function: FunctionType) -> None:
        analysis = analyze_function(function.__code__)
        self._validate_deferred_imports(function, analysis)
        self.reachable_code.add_function(function, analysis)
        closure_variables = get_closure_variables(function)
        # `super()` puts the enclosing class into the closure, which does not mean that the class is called.
        closure_variables.pop("__class__", None)
        global_variables = {
            name: function.__globals__[name]
            for name in analysis.global_names
            if name in function.__globals__ and not name.startswith("__")
        }
        positional_defaults = function.__defaults__ or ()
        keyword_defaults = sorted((function.__kwdefaults__ or {}).items())
        self._write(analysis.syntax_digest)
        self._add_sequence("defaults", [*positional_defaults, *keyword_defaults])
        self._add_members(closure_variables)
        self._add_members(global_variables)

    def _validate_deferred_imports(self, function: FunctionType, analysis: FunctionAnalysis) -> None:
        """Raise if the body of `function` imports a module of the user's, which is neither serialized nor hashed."""
        module_name = function.__globals__["__name__"]
        if not analysis.imported_modules or (module_name in sys.modules and not is_user_import(module_name)):
            return
        source_path = function.__code__.co_filename
        for name in analysis.imported_modules:
            is_sibling = any(Path(source_path).parent.glob(f"{name.partition('.')[0]}.py"))
            if name.startswith(".") or is_sibling or self._is_user_module(name) or is_user_import(name):
                raise StudyError(
                    f"{source_path}: {function.__name__} imports {name} while it runs, so that module would be "
                    "neither sent to the workers nor part of the trial's id. Import it at the top of the file."
                )
