"""Converts the stored outcomes of one trial to the DataFrames that `Results` returns."""

import numpy as np
import pandas as pd
import pyarrow as pa


def convert_outcomes(outcomes: pa.Table) -> pd.DataFrame:
    """Convert `outcomes` to plain dtypes, with each image's `position` and `label_probability`."""
    predictions = outcomes.to_pandas().astype({"corruption": str, "image": int, "label": int, "prediction": int})
    predictions.insert(0, "position", predictions.index)
    predictions["confidence"] = predictions["confidence"].astype(float)
    predictions["label_probability"] = np.exp(predictions.pop("label_log_probability").astype(float))
    severity = predictions.pop("severity").astype(int)
    # Only a gradual stream has several severities.
    return predictions.assign(severity=severity) if severity.nunique() > 1 else predictions


def join_source_predictions(predictions: pd.DataFrame, source_predictions: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `source_prediction`, `fixed` and `broke`. Both arguments must be of the same stream."""
    is_correct = predictions["prediction"] == predictions["label"]
    is_source_correct = source_predictions["prediction"] == predictions["label"]
    return predictions.assign(
        source_prediction=source_predictions["prediction"],
        fixed=is_correct & ~is_source_correct,
        broke=is_source_correct & ~is_correct,
    )
