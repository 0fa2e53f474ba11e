"""The forwarding of workers' log records. ray_backend/test_faults.py covers it on Ray."""

import logging
import re
from logging.handlers import BufferingHandler

import pytest
from local_sweeps import run_locally, write_user_study

from paretotta.orchestrator.execution.log_forwarding import (
    MAX_RECORDS_PER_LEVEL,
    MAX_TEXT_LENGTH,
    collect_log_records,
)

LOGGER_NAME = "paretotta.methods.test"
# The driver's check of a method does not reach the third batch, so only trials log.
LOGGING_ADAPTER = f"""
    class Logging(Adapter):
        def step(self, images):
            if self.batches == 2:
                logger = logging.getLogger("{LOGGER_NAME}")
                logger.debug("Probing the fast path.")
                logger.info("Using %d groups.", 8)
                try:
                    raise KeyError("injected")
                except KeyError:
                    logger.warning("The fast path failed.", exc_info=True)
                logging.getLogger("user").warning("A message of the user.")
            return self.forward(images)
"""


def run_logging_study(directory):
    """Run three trials that log the same messages, and return their ids."""
    study = write_user_study(directory, LOGGING_ADAPTER, method="user.py:Logging", seed=[0, 1, 2], checkpoint_seconds=0)
    return run_locally(study).trials["trial_id"].tolist()


def filter_records(records, logger_name):
    return [record for record in records if record.name == logger_name]


@pytest.mark.slow
@pytest.mark.usefixtures("no_mirror")
def test_repeated_warning_is_forwarded_once_with_trial_and_traceback(tmp_path, caplog):
    trial_ids = run_logging_study(tmp_path)
    (record,) = filter_records(caplog.records, LOGGER_NAME)
    assert record.levelno == logging.WARNING
    assert record.message in [f"Trial {trial_id} (Logging): The fast path failed." for trial_id in trial_ids]
    assert re.search(r"failed\.\nTraceback.*KeyError: 'injected'$", logging.Formatter().format(record), re.DOTALL)
    # The user's logger is neither deduplicated nor prefixed.
    assert [record.message for record in filter_records(caplog.records, "user")] == ["A message of the user."] * 3


@pytest.mark.slow
@pytest.mark.usefixtures("no_mirror")
@pytest.mark.parametrize("configured_name", ["paretotta", LOGGER_NAME])
def test_driver_handler_gets_each_enabled_record_once(tmp_path, monkeypatch, caplog, configured_name):
    handler = BufferingHandler(capacity=1000)
    logger = logging.getLogger(configured_name)
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, configured_name)
    package_level = logging.getLogger("paretotta").level
    run_logging_study(tmp_path)
    info_record, warning_record = filter_records(handler.buffer, LOGGER_NAME)
    assert info_record.getMessage().endswith(" (Logging): Using 8 groups.")
    assert (info_record.levelno, warning_record.levelno) == (logging.INFO, logging.WARNING)
    assert handler in logger.handlers
    assert not logger.propagate
    assert logging.getLogger("paretotta").level == package_level


def test_collector_lowers_level_and_hides_records_from_root(caplog):
    logger = logging.getLogger(LOGGER_NAME)
    with collect_log_records(logging.INFO) as collector:
        logger.debug("below the level")
        logger.info("repeated")
        logger.info("repeated")
    logger.info("disabled again")
    logger.warning("propagated again")
    assert [record.message for record in collector.records] == ["repeated"]
    assert caplog.messages == ["propagated again"]


def test_collector_bounds_records_without_dropping_a_warning():
    logger = logging.getLogger(LOGGER_NAME)
    with collect_log_records(logging.DEBUG) as collector:
        for index in range(2 * MAX_RECORDS_PER_LEVEL):
            logger.debug("batch %d", index)
        logger.warning("start %s end", "x" * MAX_TEXT_LENGTH)
    *debug_records, warning_record = collector.records
    assert len(debug_records) == MAX_RECORDS_PER_LEVEL
    assert len(warning_record.message) <= MAX_TEXT_LENGTH
    assert re.fullmatch(r"start x+\n\[\.\.\.\]\nx+ end", warning_record.message)
