"""The Arrow schemas of the stored tables, and the record that a trial returns."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

FORMAT_VERSION = 2
DIAGNOSTIC_COLUMNS = (
    "group_conflict_mean",
    "group_conflict_update",
    "sample_conflict_mean",
    "sample_conflict_update",
    "norm_ratio",
    "solver_gap",
)
STRING = pa.string()
INTEGER = pa.int64()
FLOAT = pa.float64()
BOOLEAN = pa.bool_()

# These columns define a setting. Rows are compared only if they are equal in all of them.
SETTING_COLUMNS = {
    "dataset": STRING,
    "generated": BOOLEAN,
    "classes": INTEGER,
    "model": STRING,
    "protocol": STRING,
    "severity": INTEGER,
    "batch_size": INTEGER,
    "precision": STRING,
    "stream": STRING,
}
# A file in trials/ has one row for each corruption of the trial.
TRIALS_SCHEMA = pa.schema(
    {
        "trial_id": STRING,
        "method": STRING,
        "corruption": STRING,
        "seed": INTEGER,
        "samples": INTEGER,
        "accuracy": FLOAT,
        **dict.fromkeys(("balanced_accuracy", "ece", "nll", "clean_accuracy"), FLOAT),
        **SETTING_COLUMNS,
        "ng": INTEGER,
        "rho": FLOAT,
        "lr": FLOAT,
        "optimizer": STRING,
        "options": STRING,
        "selection": STRING,
        "diverged": BOOLEAN,
        "collapsed": BOOLEAN,
        "collapse_at": INTEGER,
        **dict.fromkeys(DIAGNOSTIC_COLUMNS, FLOAT),
        **dict.fromkeys(("recoveries", "forward_passes", "backward_passes"), INTEGER),
        **dict.fromkeys(("adapted_tensors", "adapted_parameters"), INTEGER),
        **dict.fromkeys(("gradient_path", "memory_layout"), STRING),
        **dict.fromkeys(("seconds", "peak_memory_mb"), FLOAT),
        **dict.fromkeys(("predictions_hash", "model_id", "data_id", "clean_id", "method_version"), STRING),
        **dict.fromkeys(("identity", "device", "software", "study"), STRING),
        "finished": pa.timestamp("ms", "UTC"),
        "format_version": INTEGER,
    }
)
# In a file in curves/, `seen` is the number of images processed up to that row.
CURVES_SCHEMA = pa.schema(
    {"seen": INTEGER, **dict.fromkeys(("accuracy", "running_accuracy", *DIAGNOSTIC_COLUMNS), FLOAT)}
)
COSINES_SCHEMA = pa.schema({"phase": STRING, "batch": INTEGER, "sample": INTEGER, "cosine": FLOAT})
PLAN_SCHEMA = pa.schema(
    {
        "trial_id": STRING,
        # The phase is "search" for a trial that only scores a candidate, and otherwise "test".
        "phase": STRING,
        **SETTING_COLUMNS,
        **dict.fromkeys(("method", "variant_id", "options", "label"), STRING),
        "corruptions": pa.list_(STRING),
        "seed": INTEGER,
        "identity": STRING,
        "clean_id": STRING,
        "save_model": BOOLEAN,
    }
)
# search.parquet has one row for each candidate. `contest` is the index of its search, and `number` its index in that.
CANDIDATES_SCHEMA = pa.schema(
    {
        **SETTING_COLUMNS,
        **dict.fromkeys(("contest", "number"), INTEGER),
        **dict.fromkeys(("method", "winner_variant_id", "values", "selection"), STRING),
        **dict.fromkeys(("score", "accuracy", "seconds"), FLOAT),
        **dict.fromkeys(("pruned", "winner"), BOOLEAN),
        "trial_ids": pa.list_(STRING),
    }
)


@dataclass(frozen=True, kw_only=True)
class Record:
    """The output of a trial. A record without `rows` only adds clean outcomes or weights to a stored trial.

    Attributes:
        trial_id: The id of the trial.
        rows: The rows of `TRIALS_SCHEMA`.
        curve: The rows of `CURVES_SCHEMA`.
        cosines: The rows of `COSINES_SCHEMA`.
        outcomes: The per-image outcomes on the test stream.
        clean_id: The fingerprint of the clean data.
        clean_outcomes: The per-image outcomes of the adapted model on the clean data.
        weights: The adapted model as a safetensors file.
    """

    trial_id: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    curve: list[dict[str, Any]] = field(default_factory=list)
    cosines: list[dict[str, Any]] = field(default_factory=list)
    outcomes: pa.Table | None = None
    clean_id: str | None = None
    clean_outcomes: pa.Table | None = None
    weights: bytes | None = None
