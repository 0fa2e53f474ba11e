"""The metrics that a report can show."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from paretotta.orchestrator.results import measures
from paretotta.orchestrator.results.measures import Measurement
from paretotta.orchestrator.results.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A metric, with how it is read and displayed.

    Attributes:
        name: The value of `--metric`.
        display_name: The name as it is written in the middle of a sentence.
        unit: The unit of measurement.
        column: The column of `trials/` that the values come from.
        measure: Computes each image's influence on the metric from a trial's outcomes.
        higher_is_better: Whether an increase is a gain.
        decimal_count: The number of decimals in tables.
        outcome_columns: The outcome columns that `measure` reads besides `image`, `label` and `prediction`.
    """

    name: str
    display_name: str
    unit: str
    column: str
    measure: Callable[[Outcomes], Measurement]
    higher_is_better: bool = True
    decimal_count: int = 1
    outcome_columns: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The capitalized display name, with the unit."""
        return f"{self.display_name[0].upper()}{self.display_name[1:]} ({self.unit})"

    @property
    def slug(self) -> str:
        """The name as it is written in file names and LaTeX labels."""
        return self.name.replace("_", "-")

    @property
    def difference_unit(self) -> str:
        """The unit of a difference between two values."""
        return "points" if self.unit == "%" else self.unit

    @property
    def sign(self) -> int:
        """The factor that turns a difference into a gain."""
        return 1 if self.higher_is_better else -1

    def get_values(self, cells: pd.DataFrame) -> pd.Series:
        """Return the metric of each cell, or NaN if it has none."""
        values = cells[self.column].astype(float)
        return 100 - values if self.name == "error" else values


ACCURACY = Metric(
    name="accuracy",
    display_name="accuracy",
    unit="%",
    column="accuracy",
    measure=measures.compute_accuracy,
)
ERROR = Metric(
    name="error",
    display_name="error",
    unit="%",
    column="accuracy",
    # The error has the same variance over images as the accuracy.
    measure=measures.compute_accuracy,
    higher_is_better=False,
)
BALANCED_ACCURACY = Metric(
    name="balanced_accuracy",
    display_name="balanced accuracy",
    unit="%",
    column="balanced_accuracy",
    measure=measures.compute_balanced_accuracy,
)
ECE = Metric(
    name="ece",
    display_name="ECE",
    unit="%",
    column="ece",
    measure=measures.compute_calibration_error,
    higher_is_better=False,
    outcome_columns=("confidence",),
)
NLL = Metric(
    name="nll",
    display_name="NLL",
    unit="nats",
    column="nll",
    measure=measures.compute_negative_log_likelihood,
    higher_is_better=False,
    decimal_count=3,
    outcome_columns=("label_log_probability",),
)
CLEAN_ACCURACY = Metric(
    name="clean_accuracy",
    display_name="clean accuracy",
    unit="%",
    column="clean_accuracy",
    measure=measures.compute_accuracy,
)
METRICS = {metric.name: metric for metric in (ACCURACY, ERROR, BALANCED_ACCURACY, ECE, NLL, CLEAN_ACCURACY)}
