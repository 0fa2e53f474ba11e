"""A guard against a user's method reading a file outside the trial id, because an edit of it would go unnoticed."""

import inspect
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from paretotta.orchestrator.errors import StudyError

# These contain the files of Python, of installed packages and of the operating system.
_SYSTEM_DIRECTORIES = (sys.prefix, sys.base_prefix, "/dev", "/etc", "/proc", "/sys", "/usr")
# A file that is opened through a module with one of these prefixes is not read by the method itself.
_EXEMPT_MODULE_PREFIXES = (
    # The method calls paretotta or the model.
    "paretotta.",
    "torch.nn.modules.",
    # Python reads source files.
    "importlib",
    "linecache",
    # A model hub reads a published download.
    "huggingface_hub",
    "open_clip",
    "timm.",
    "torch.hub",
    "transformers",
)


@dataclass(kw_only=True)
class _FileAccessGuard:
    """The code objects of one method, and the resolved paths that it may read."""

    method_code: Collection[CodeType]
    allowed_paths: set[Path]

    def is_called_by_method(self, frame: FrameType | None) -> bool:
        """Check whether the call stack from `frame` reaches the method's code before it reaches an exempt module."""
        while frame and not str(frame.f_globals.get("__name__")).startswith(_EXEMPT_MODULE_PREFIXES):
            if frame.f_code in self.method_code:
                return True
            frame = frame.f_back
        return False

    def validate_access(self, path: Path, *, is_write: bool) -> None:
        """Raise if the method may not read `path`. It may write any file, and read that file afterwards."""
        if is_write:
            self.allowed_paths.add(path)
        if path in self.allowed_paths or _is_system_path(path) or not path.is_file():
            return
        raise StudyError(
            f"The method reads {path} while it runs, so an edit of that file would not change the trial's id. "
            "Read it at the top of your Python file instead."
        )


# The innermost guard is last. This is a module-level list rather than a ContextVar, because the audit hook is
# process-wide and must also guard the threads that a method starts, which do not inherit context variables.
_active_guards: list[_FileAccessGuard] = []


@contextmanager
def guard_file_access(method_code: Collection[CodeType], allowed_paths: Collection[Path]) -> Iterator[None]:
    """Make `open` raise `StudyError` if `method_code` reads a file of the user's that is not in `allowed_paths`."""
    if method_code:
        _install_audit_hook()
    resolved_paths = {path.resolve() for path in allowed_paths}
    _active_guards.append(_FileAccessGuard(method_code=method_code, allowed_paths=resolved_paths))
    try:
        yield
    finally:
        _active_guards.pop()


def _is_system_path(path: Path) -> bool:
    """Check whether `path` is in a system directory, or in a hidden part of the home directory, such as ~/.cache."""
    return str(path).startswith(f"{Path.home()}/.") or any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))


@cache
def _install_audit_hook() -> None:
    """Install the hook once for each process, because Python cannot remove an audit hook."""
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _active_guards:
        return
    path, _mode, flags = arguments
    if isinstance(path, int):  # A file descriptor has no path to check.
        return
    guard = _active_guards[-1]
    hook_frame = inspect.currentframe()
    if hook_frame and guard.is_called_by_method(hook_frame.f_back):
        is_write = bool(flags & (os.O_WRONLY | os.O_CREAT))
        guard.validate_access(Path(os.fsdecode(path)).resolve(), is_write=is_write)
