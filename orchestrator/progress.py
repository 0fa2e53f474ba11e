"""The callback through which a sweep reports its progress."""

import contextlib
import logging
import warnings
from pathlib import Path
from typing import Literal

from .errors import redact_urls

logger = logging.getLogger(__name__)
# A warning is attributed to the first frame outside these paths, which is the call in the user's program.
_INTERNAL_PATHS = (f"{Path(__file__).parent}/", contextlib.__file__.removesuffix(".py"))

# "elsewhere" means that another driver on the same output has stored the trial.
type TrialOutcome = Literal["done", "failed", "elsewhere"]


class ProgressCallback:
    """The callback of the Python interface. The command line overrides it to draw a progress bar."""

    def on_message(self, text: str) -> None:
        """Report a normal step of the sweep, such as the loading of a model."""
        logger.info("%s", redact_urls(text))

    def on_warning(self, text: str) -> None:
        """Report a condition that the user must not miss, such as a damaged trial or an outdated MLflow mirror."""
        warnings.warn(redact_urls(text), skip_file_prefixes=_INTERNAL_PATHS)

    def on_trials_planned(self, trial_count: int) -> None:
        """Report that `trial_count` more trials are about to run."""

    def on_trial_finished(self, outcome: TrialOutcome) -> None:
        """Report the outcome of one of the planned trials."""

    def on_outcomes_read(self, read_count: int, total_count: int) -> None:
        """Report that the per-image outcomes of `read_count` of `total_count` trials have been read."""
