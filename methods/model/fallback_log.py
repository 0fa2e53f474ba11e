"""Deduplication of log messages about fallbacks, which would otherwise repeat on every batch."""

import logging


class FallbackLog:
    """Logs the first message for each key. It is excluded from state dicts, so `reset()` repeats no message."""

    def __init__(self) -> None:
        self._logged_keys: set[str] = set()

    def log_once(self, logger: logging.Logger, level: int, key: str, message: str, *args: object) -> None:
        """Call `logger.log(level, message, *args)`, unless a message has been logged for `key`."""
        if key not in self._logged_keys:
            self._logged_keys.add(key)
            logger.log(level, message, *args, stacklevel=2)
