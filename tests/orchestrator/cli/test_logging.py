"""The log records and warnings that the command line prints, and that Python callers receive."""

import logging

import pytest
from input_files import write_study

from paretotta.orchestrator import run_study
from paretotta.orchestrator.cli import app

pytestmark = pytest.mark.usefixtures("no_mirror")

METHOD_SOURCE = """
import logging
from paretotta.methods import Adapter

class Logging(Adapter):
    def step(self, images):
        logger = logging.getLogger("paretotta.methods.test")
        if self.batches == 0:
            logger.info("selected a rule")
            try:
                raise ValueError("the cause")
            except ValueError:
                logger.warning("fell back from https://user:secret@host.test/path", exc_info=True)
        return self.forward(images)
"""


@pytest.fixture
def run_arguments(tmp_path):
    study = write_study(tmp_path, method="method.py:Logging", model="model.py:perfect")
    (tmp_path / "method.py").write_text(METHOD_SOURCE)
    return ["run", str(study), "--local", "--out", str(tmp_path / "output")]


def test_default_prints_warnings_without_tracebacks_or_credentials(run_arguments, capsys):
    app(run_arguments, standalone_mode=False)
    stderr = capsys.readouterr().err
    (line,) = [line for line in stderr.splitlines() if "fell back" in line]
    assert line.startswith("warning: ")
    assert line.endswith("fell back from https://host.test/path")
    assert "selected a rule" not in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize("is_before_command", [True, False])
def test_verbose_prints_all_levels_with_tracebacks(run_arguments, capsys, is_before_command):
    app(["--verbose", *run_arguments] if is_before_command else [*run_arguments, "-v"], standalone_mode=False)
    output = capsys.readouterr()
    assert output.err.count("selected a rule") == 1
    assert "INFO paretotta.orchestrator.sweep: 1 of 1 test trials are pending" in output.err
    assert "WARNING paretotta.methods.test: " in output.err
    assert "ValueError: the cause" in output.err
    assert "secret" not in output.err
    assert "paretotta.orchestrator.sweep" not in output.out


def test_command_restores_the_logger(run_arguments):
    logger = logging.getLogger("paretotta")
    app(["--verbose", *run_arguments, "--dry-run"], standalone_mode=False)
    assert (logger.level, logger.handlers, logger.propagate) == (logging.NOTSET, [], True)


def test_python_caller_gets_steps_as_log_records_and_damage_as_warning(tmp_path, caplog):
    study = write_study(tmp_path, method="source", model="model.py:perfect")
    with caplog.at_level(logging.INFO, "paretotta"):
        run_study(study, tmp_path / "output", local=True)
    assert any(message.startswith("Device: ") for message in caplog.messages)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []

    (trial_file,) = (tmp_path / "output/trials").glob("*.parquet")
    trial_file.write_bytes(b"damaged")
    with pytest.warns(UserWarning, match=f"1 stored trials are damaged and run again: {trial_file.stem}") as caught:
        run_study(study, tmp_path / "output", local=True)
    assert [warning.filename for warning in caught if "damaged" in str(warning.message)] == [__file__]
