"""The exceptions of the methods package."""

import logging


class MethodError(ValueError):
    """A method, option or model cannot be used. The message names the remedy."""


class FastPathError(Exception):
    """A fast path failed, so the runner must repeat the work without fast paths. It never reaches the user."""

    def __init__(self, cause: str, log_level: int = logging.WARNING) -> None:
        super().__init__(cause)
        self.log_level = log_level


def format_exception(error: BaseException) -> str:
    """Return the type and message of `error`. Unlike the exception, the string keeps no tensor alive."""
    return f"{type(error).__name__}: {error}"
