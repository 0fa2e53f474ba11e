"""Forwarding of the `paretotta.*` log records from a worker to the driver's logging.

The output of a Ray actor is shown only after a failure, so a record that is printed there would never be seen.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

PACKAGE_LOGGER_NAME = "paretotta"
# The limit applies to each level separately, so that debug records cannot displace a warning.
MAX_RECORDS_PER_LEVEL = 100
MAX_TEXT_LENGTH = 8000
_TRUNCATION_MARKER = "\n[...]\n"


@dataclass(frozen=True, kw_only=True)
class WorkerLogRecord:
    """A log record as plain values. `message` is formatted, and `traceback` is that of the record's exception."""

    logger_name: str
    level: int
    message: str
    traceback: str | None


def _list_package_loggers() -> list[logging.Logger]:
    """Return the `paretotta` logger and all its existing descendants."""
    descendants = [
        logger
        for name, logger in logging.root.manager.loggerDict.copy().items()
        if name.startswith(f"{PACKAGE_LOGGER_NAME}.") and isinstance(logger, logging.Logger)
    ]
    return [logging.getLogger(PACKAGE_LOGGER_NAME), *descendants]


def get_lowest_log_level() -> int:
    """Return the lowest effective level among the `paretotta` logger and its descendants."""
    lowest_level = min(logger.getEffectiveLevel() for logger in _list_package_loggers())
    # A logger that is set to NOTSET would inherit the level of the worker's root logger.
    return max(lowest_level, logging.NOTSET + 1)


def _truncate_text(text: str) -> str:
    """Remove the middle of a long text, because a traceback ends with its exception."""
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    part_length = (MAX_TEXT_LENGTH - len(_TRUNCATION_MARKER)) // 2
    return text[:part_length] + _TRUNCATION_MARKER + text[-part_length:]


def _convert_record(record: logging.LogRecord) -> WorkerLogRecord:
    traceback = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
    return WorkerLogRecord(
        logger_name=record.name,
        level=record.levelno,
        message=_truncate_text(record.getMessage()),
        traceback=_truncate_text(traceback) if traceback else None,
    )


class LogCollector(logging.Handler):
    """A handler that buffers a bounded number of distinct records."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._records: dict[WorkerLogRecord, None] = {}  # An ordered set.
        self._counts_by_level: Counter[int] = Counter()

    @property
    def records(self) -> tuple[WorkerLogRecord, ...]:
        return tuple(self._records)

    def emit(self, record: logging.LogRecord) -> None:
        if self._counts_by_level[record.levelno] >= MAX_RECORDS_PER_LEVEL:
            return
        try:
            worker_record = _convert_record(record)
        except Exception:
            # As in the standard handlers, a malformed logging call must not fail its caller.
            self.handleError(record)
            return
        if worker_record not in self._records:
            self._records[worker_record] = None
            self._counts_by_level[record.levelno] += 1


@contextmanager
def collect_log_records(level: int) -> Iterator[LogCollector]:
    """Collect the `paretotta.*` records of at least `level`, and keep them from the root logger's handlers.

    The root logger and all other loggers are unchanged, so the logging of the user's code works as it is configured.
    """
    logger = logging.getLogger(PACKAGE_LOGGER_NAME)
    collector = LogCollector(level)
    with ExitStack() as cleanup:
        if logger.getEffectiveLevel() > level:
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        cleanup.callback(setattr, logger, "propagate", logger.propagate)
        logger.propagate = False
        cleanup.callback(logger.removeHandler, collector)
        logger.addHandler(collector)
        yield collector


@contextmanager
def suspend_log_handlers() -> Iterator[None]:
    """Detach the handlers of the `paretotta.*` loggers, and let each of those loggers propagate.

    A worker in the driver's process needs this. The driver's handlers would otherwise get each record twice: when it
    is logged, and when it is forwarded.
    """
    with ExitStack() as cleanup:
        for logger in _list_package_loggers():
            if not logger.propagate:
                cleanup.callback(setattr, logger, "propagate", False)
                logger.propagate = True
            for handler in logger.handlers[::-1]:
                cleanup.callback(logger.addHandler, handler)
                logger.removeHandler(handler)
        yield


class LogForwarder:
    """Emits workers' records in the driver. A message that many trials log is emitted only for the first of them."""

    def __init__(self) -> None:
        # Hashes keep the memory small if every trial logs different messages.
        self._emitted_hashes: set[int] = set()

    def emit_records(self, records: Iterable[WorkerLogRecord], prefix: str) -> None:
        """Log each new record under its original logger name and level, with `prefix` before its message."""
        for record in records:
            logger = logging.getLogger(record.logger_name)
            if not logger.isEnabledFor(record.level) or hash(record) in self._emitted_hashes:
                continue
            self._emitted_hashes.add(hash(record))
            driver_record = logger.makeRecord(
                logger.name, record.level, __file__, 0, "%s: %s", (prefix, record.message), exc_info=None
            )
            # A formatter appends `exc_text` as it would a local traceback, so each handler decides whether to show it.
            driver_record.exc_text = record.traceback
            logger.handle(driver_record)
