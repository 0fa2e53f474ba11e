"""The errors that a user can fix, which the command line prints without a traceback, and their formatting."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from urllib.parse import unquote

from paretotta.datasets.errors import DataError
from paretotta.methods.errors import MethodError

from .commands import format_extra_command

# Shorter fragments of a password are not masked, because they would match ordinary words.
MIN_SECRET_FRAGMENT_LENGTH = 4


class StudyError(ValueError):
    """A study, its data, its model or its output is invalid."""


class ExecutionError(RuntimeError):
    """Trials could not be started, or some of them failed."""


class HostSetupError(ExecutionError):
    """The installation or the drivers of a host prevent every trial from running on it."""


def validate_platform() -> None:
    """Raise an ExecutionError on an operating system on which sweeps cannot run."""
    if sys.platform == "win32":
        raise ExecutionError(
            "Sweeps do not run on Windows itself. Use WSL 2 (`wsl --install`), which can use the GPU. "
            "paretotta.methods.adapt and run_trial need no sweep."
        )


def redact_urls(text: str) -> str:
    """Remove the user name, the password and the query from every URL in `text`."""
    text = re.sub(r"(?<=://)\S*@", "", text)
    # A trailing quote or bracket belongs to the surrounding text, and not to the query.
    return re.sub(r"(://[^\s?]*)\?\S*?(?=['\")\],.]*(\s|$))", r"\1", text)


def redact_secrets(text: str, address: str) -> str:
    """Redact the URLs in `text`, and mask the password of `address` and MLflow's credentials wherever they occur."""
    secrets = []
    if password_match := re.search(r"://[^:/]*:(.+)@", address):
        secrets += [password_match[1], unquote(password_match[1])]
    secrets += [os.environ.get(name, "") for name in ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")]
    text = redact_urls(text)
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
        # A URL parser may split the password at a delimiter, and quote one fragment in its error.
        for fragment in re.split(r"[/?#@]", secret):
            if len(fragment) >= MIN_SECRET_FRAGMENT_LENGTH:
                text = text.replace(fragment, "***")
    return text


def create_missing_extra_error(extra: str, cause: ImportError | str) -> StudyError:
    """Return the error for an optional dependency that is not installed, with the command that installs it."""
    return StudyError(f"The {extra} extra is needed ({cause}). Install it with: {format_extra_command(extra)}")


def find_last_frame(error: BaseException, matches_path: Callable[[str], bool]) -> traceback.FrameSummary | None:
    """Return the innermost frame of the traceback whose file satisfies `matches_path`, or None."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if matches_path(frame.filename)), None)


def format_exception(error: BaseException) -> str:
    """Return the message of `error`, prefixed with its type unless it is one of paretotta's errors."""
    if isinstance(error, SystemExit):
        return f"sys.exit({'' if error.code is None else repr(error.code)}) was called"
    if isinstance(error, StudyError | ExecutionError | DataError | MethodError):
        return str(error)
    return f"{type(error).__name__}: {error}"
