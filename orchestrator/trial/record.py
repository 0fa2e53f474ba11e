"""Creation of a trial's record from the outcomes of its stream."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from paretotta.datasets.protocols import parse_protocol
from paretotta.datasets.streams import SampleStream
from paretotta.orchestrator.identity.components import METHOD_KEY
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.results.measures import MEASURES, compute_percent_correct
from paretotta.orchestrator.results.outcomes import INVALID_PREDICTION, Outcomes
from paretotta.orchestrator.results.schema import FORMAT_VERSION, Record
from paretotta.orchestrator.system.hardware import Hardware, get_software_versions

from .collapse import find_collapse_start, is_collapsed_at_end
from .curve import compute_curve, summarize_diagnostics
from .prepared import PreparedTrial
from .progress import TrialProgress

# These options also have a column each, beside the JSON of all options.
OPTION_COLUMNS = ("ng", "rho", "lr", "optimizer")


def create_stream_record(
    trial: PreparedTrial,
    *,
    stream: SampleStream,
    batches: Sequence[slice],
    progress: TrialProgress,
    outcomes_table: pa.Table,
    adapter_columns: Mapping[str, Any],
    hardware: Hardware,
) -> Record:
    """Create the record of a trial, with one row for each corruption and without extra outputs.

    Args:
        trial: The trial.
        stream: The trial's stream.
        batches: The positions of each batch in the stream.
        progress: The measurements of the steps.
        outcomes_table: The outcome at each position of the stream.
        adapter_columns: The adapter's `counts` and `provenance`.
        hardware: The hardware that ran the trial.
    """
    outcomes = Outcomes(outcomes_table)
    diagnostics = progress.diagnostics.numpy()
    shared_columns = {
        **_create_configuration_columns(trial, stream),
        "collapse_at": None if progress.diverged else find_collapse_start(outcomes.prediction, outcomes.label),
        **adapter_columns,
        "seconds": progress.elapsed_seconds,
        "peak_memory_mb": progress.peak_memory_mb,
        "predictions_hash": hashlib.sha256(outcomes.prediction.tobytes()).hexdigest()[:24],
        **_create_provenance_columns(trial, hardware),
    }
    is_mixed = parse_protocol(trial.setting.protocol).corruption_order == "mixed"
    batch_starts = [batch.start for batch in batches]
    rows = []
    for corruption in dict.fromkeys(trial.corruptions):
        sample_mask = _create_corruption_mask(stream, corruption)
        # A batch of a mixed stream has several corruptions, so each row summarizes all steps.
        step_diagnostics = diagnostics if is_mixed else diagnostics[sample_mask[batch_starts]]
        rows.append(
            {
                **shared_columns,
                "corruption": corruption,
                **_compute_outcome_columns(Outcomes(outcomes_table, sample_mask), trial_diverged=progress.diverged),
                **summarize_diagnostics(step_diagnostics),
            }
        )
    return Record(
        trial_id=trial.id,
        rows=rows,
        curve=compute_curve(stream, batches, outcomes.correct, diagnostics),
        cosines=_create_cosine_rows(progress),
        outcomes=outcomes_table,
    )


def _create_configuration_columns(trial: PreparedTrial, stream: SampleStream) -> dict[str, Any]:
    method = trial.method
    return {
        "format_version": FORMAT_VERSION,
        "trial_id": trial.id,
        "method": method.name,
        **trial.inputs.setting_columns,
        # This overrides the setting's severity, because the clean images are one trial for all severities of a study.
        "severity": max(severity for _, severity in stream.domains),
        **{name: method.options.get(name) for name in OPTION_COLUMNS},
        "options": json.dumps(method.get_plain_options("name"), sort_keys=True),
        "seed": trial.seed,
    }


def _create_provenance_columns(trial: PreparedTrial, hardware: Hardware) -> dict[str, Any]:
    return {
        "model_id": trial.inputs.model_key,
        "data_id": hash_json(list(trial.inputs.image_keys.values())),
        "method_version": trial.identity[METHOD_KEY],
        "identity": json.dumps(trial.identity),
        "device": hardware.name,
        "software": json.dumps(get_software_versions()),
        "study": json.dumps(trial.to_study()),
        "finished": datetime.now(UTC),
    }


def _create_corruption_mask(stream: SampleStream, corruption: str) -> NDArray[np.bool_]:
    domain_indices = [index for index, (name, _) in enumerate(stream.domains) if name == corruption]
    return np.isin(stream.domain_indices, domain_indices)


def _compute_outcome_columns(outcomes: Outcomes, *, trial_diverged: bool) -> dict[str, Any]:
    columns: dict[str, Any] = {"samples": len(outcomes.label), "accuracy": compute_percent_correct(outcomes)}
    for name, measure in MEASURES.items():
        value = measure(outcomes).value
        columns[name] = None if np.isnan(value) else value
    columns["diverged"] = bool((outcomes.prediction == INVALID_PREDICTION).any())
    columns["collapsed"] = not trial_diverged and is_collapsed_at_end(outcomes.prediction, outcomes.label)
    return columns


def _create_cosine_rows(progress: TrialProgress) -> list[dict[str, Any]]:
    return [
        {"phase": step["phase"], "batch": step["batch_index"], "sample": sample_index, "cosine": cosine}
        for step in progress.cosines
        for sample_index, cosine in enumerate(step["cosines"])
    ]
