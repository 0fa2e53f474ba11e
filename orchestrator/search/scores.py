"""Selection scores that need no labels. Each is in percent, and higher is better."""

from collections.abc import Callable

import numpy as np
from scipy.special import entr

from paretotta.orchestrator.results.outcomes import INVALID_PREDICTION, Outcomes


def compute_confidence_score(outcomes: Outcomes, class_count: int) -> float:
    """Compute the mean confidence, in which NaN counts as 0.

    This score rewards collapse. It is offered because it is the obvious baseline.
    """
    return 100 * float(np.nan_to_num(outcomes.confidence).mean())


def compute_information_score(outcomes: Outcomes, class_count: int) -> float:
    """Compute a score that is high if the predictions are confident and spread over the classes.

    The score is the entropy of the predicted classes minus the mean of −ln(confidence), divided by ln(`class_count`).
    A trial that diverged scores -100.
    """
    if (outcomes.prediction == INVALID_PREDICTION).any():
        return -100.0
    class_frequencies = np.bincount(outcomes.prediction) / len(outcomes.prediction)
    entropy = entr(class_frequencies).sum()
    return 100 * float((entropy + np.log(outcomes.confidence).mean()) / np.log(class_count))


# The keys are values of `search.select_by`.
LABEL_FREE_SCORES: dict[str, Callable[[Outcomes, int], float]] = {
    "information": compute_information_score,
    "confidence": compute_confidence_score,
}
