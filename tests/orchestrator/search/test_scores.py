"""The selection scores that need no labels."""

import pyarrow as pa
import pytest

from paretotta.orchestrator.results.outcomes import Outcomes
from paretotta.orchestrator.search.scores import compute_information_score


def test_information_score_ranks_confident_diverse_predictions_above_collapse():
    def compute_score(predictions, confidence):
        outcomes = Outcomes(pa.table({"prediction": predictions, "confidence": [confidence] * 4}))
        return compute_information_score(outcomes, class_count=4)

    scores = [compute_score([0, 1, 2, 3], 1.0), compute_score([0, 1, 2, 3], 0.5), compute_score([2] * 4, 1.0)]
    assert scores == pytest.approx([100, 50, 0])
