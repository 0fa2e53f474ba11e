"""Loading an object from a user's Python file, given a spec of the form "file.py:object"."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from paretotta.orchestrator.errors import StudyError, find_last_frame, format_exception

from .imports import USER_MODULE_NAME, isolate_imports, unload_user_modules, validate_libraries_importable
from .modules import get_top_level_name
from .serialization import SerializedObject


def is_user_code_spec(text: str) -> bool:
    """Return whether `text` has the form "file.py:object"."""
    return re.fullmatch(r".+\.py:\w+", text) is not None


@dataclass(frozen=True, kw_only=True)
class UserCode:
    """An object from a user's file. Instances compare and hash by `spec` only.

    Attributes:
        spec: The file and the name of the object, as "file.py:object".
        serialized: The object in the state that it had when it was loaded.
    """

    spec: str
    serialized: SerializedObject = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        """The name of the object, without its file."""
        return self.spec.rpartition(":")[2]

    def deserialize(self) -> Any:
        """Return a new copy of the object."""
        return self.serialized.deserialize()

    def __call__(self, *arguments: Any) -> Any:
        """Call the object. A `UserCode` must be callable to be accepted as a direction in a method's options."""
        return self.deserialize()(*arguments)


def load_user_code(spec: str, transform: Callable[[Any], Any] | None = None) -> UserCode:
    """Execute a user's file in isolation, and serialize one of its objects by value.

    Args:
        spec: The file and the name of the object, as "file.py:object".
        transform: If given, its result for the object is serialized instead of the object. It runs while the user's
            modules can still be imported, so it can call a function that builds a model.

    Raises:
        StudyError: If the file is missing, is not UTF-8, raises an exception, does not define the object, or imports a
            library that the workers cannot import.
    """
    # The import is deferred, because the module imports torch.
    from paretotta.orchestrator.system.process_state import isolate_process_state

    filename, _, object_name = spec.rpartition(":")
    path = Path(filename)
    source = _read_source(path)
    original_sys_path = list(sys.path)
    original_module_names = set(sys.modules)
    with isolate_process_state(), isolate_imports(path.parent):
        value = _execute_file(path, source, object_name, transform)
        validate_libraries_importable(set(sys.modules) - original_module_names, original_sys_path)
        # Code whose module is not in `sys.modules` is pickled by value, so workers run exactly the code that is hashed.
        user_modules = unload_user_modules()
        sources = _read_module_sources(user_modules.values()) | {filename: source}
        packages = {get_top_level_name(name) for name in user_modules}
        return UserCode(spec=spec, serialized=SerializedObject(value, sources, packages))


def _read_source(path: Path) -> str:
    if not path.is_file():
        raise StudyError(f"{path} does not exist. Paths are relative to the study file.")
    try:
        return decode_source(path.read_bytes())
    except SyntaxError, UnicodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _read_module_sources(modules: Iterable[ModuleType]) -> dict[str, str]:
    """Return the source text of those `modules` that have a Python file, by path."""
    filenames = [vars(module).get("__file__") or "" for module in modules]
    return {name: decode_source(Path(name).read_bytes()) for name in filenames if name.endswith(".py")}


def _execute_file(path: Path, source: str, object_name: str, transform: Callable[[Any], Any] | None) -> Any:
    """Execute `source` as the module `USER_MODULE_NAME`, and return its object `object_name` after `transform`."""
    module = ModuleType(USER_MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[USER_MODULE_NAME] = module
    # A file that parses the command line must not see paretotta's arguments.
    original_argv = sys.argv
    sys.argv = [str(path)]
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        if hasattr(module, object_name):
            value = getattr(module, object_name)
            return value if transform is None else transform(value)
    except StudyError:
        raise
    except (Exception, SystemExit) as error:
        raise StudyError(_format_execution_error(path, error)) from None
    finally:
        sys.argv = original_argv
    defined_names = [
        name for name, member in vars(module).items() if getattr(member, "__module__", None) == USER_MODULE_NAME
    ]
    raise StudyError(f"{path} defines no {object_name}. It has: {', '.join(defined_names) or 'nothing'}.")


def _format_execution_error(path: Path, error: BaseException) -> str:
    """Format `error` with the innermost line of the user's file that is in its traceback."""
    frame = find_last_frame(error, lambda filename: filename == str(path))
    location = f"{path}, line {frame.lineno}" if frame else str(path)
    if isinstance(error, SystemExit):
        return f"{location}: {format_exception(error)}"
    return f"{location} raised {format_exception(error)}"
