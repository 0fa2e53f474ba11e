"""The stored report of a failed trial: its cause, and the command that reproduces it in one process."""

import os
import re

from paretotta.orchestrator.commands import format_command
from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.study.schema import Study
from paretotta.orchestrator.study.yaml_io import dump_yaml
from paretotta.orchestrator.trial.prepared import PreparedTrial

from .backend import Failure

MAX_OUTPUT_LINES = 15
MAX_OUTPUT_LINE_LENGTH = 300


def get_user_sources(trial: PreparedTrial) -> dict[str, str]:
    """Return the text of the user's files that the method and the model of `trial` come from, by path."""
    sources: dict[str, str] = {}
    for user_code in trial.method.user_code:
        sources.update(user_code.serialized.sources)
    sources.update(trial.inputs.model_files)
    return sources


def format_location(path: str, line_number: int | None, source_line: str | None) -> str:
    return f"{path}, line {line_number}: {source_line}"


def _find_crash_location(trial: PreparedTrial, stack: str) -> str:
    """Return the first frame of the user's code in a faulthandler `stack`, with the source line that it omits."""
    sources = get_user_sources(trial)
    for match in re.finditer(r'File "(.+)", line (\d+) in ', stack):
        path = match[1]
        line_number = int(match[2])
        if path in sources:
            return format_location(path, line_number, sources[path].splitlines()[line_number - 1].strip())
    return ""


def write_failure_report(store: Store, study: Study, trial: PreparedTrial, failure: Failure) -> None:
    """Write `failure` to `store`, together with a study file that contains only `trial`."""
    study_text = dump_yaml({"name": study.name} | trial.to_study() | study.get_execution_keys())
    study_path = store.write_failed_study(trial.id, study_text)
    arguments = ["run", study_path, "--local", "--out", store.local_path or store]
    if data_root := os.environ.get("PARETOTTA_DATA"):
        arguments += ["--data-root", data_root]

    lines = []
    if location := failure.location or _find_crash_location(trial, failure.traceback):
        lines.append(f"At {location}")
    if output_lines := failure.output.strip().splitlines()[-MAX_OUTPUT_LINES:]:
        lines.append("It printed:")
        lines.extend(f"  {line[:MAX_OUTPUT_LINE_LENGTH]}" for line in output_lines)
    lines.append(f"To repeat it in one process: {format_command('paretotta', *arguments)}")
    store.write_failure(trial.id, failure.summary, "\n".join(lines), failure.traceback)
