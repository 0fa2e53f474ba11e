"""Evaluation of a model on clean images, without adaptation."""

from collections.abc import Callable

import pyarrow as pa
import torch
from torch import nn

from paretotta.datasets.catalog import CLEAN
from paretotta.datasets.images import StoredImages
from paretotta.datasets.loader import read_batches
from paretotta.datasets.streams import create_stream
from paretotta.methods import adapt
from paretotta.orchestrator.models.wrappers import convert_to_float_batch

from .predictions import BatchPredictions, PredictionBuffer, map_labels_to_outputs
from .prepared import PreparedTrial


def evaluate_on_clean_images(
    model: nn.Module, trial: PreparedTrial, images: StoredImages, device: torch.device, on_batch: Callable[[], object]
) -> pa.Table:
    """Return the table of outcomes of `model` on `images`, and call `on_batch` after each batch.

    All trials use the same shuffled order, because a model may normalize with batch statistics even in eval mode.
    """
    domain = (CLEAN, 0)
    outputs = trial.inputs.scored_outputs
    stream = map_labels_to_outputs(create_stream("standard", [domain], {domain: images.labels}, seed=0), outputs)
    batches = stream.split_into_batches(trial.setting.batch_size)
    adapter = adapt(model, "source")
    predictions = PredictionBuffer.allocate(len(stream.labels))
    for batch, pixels in zip(batches, read_batches(stream, {domain: images}, batches), strict=True):
        logits = adapter(convert_to_float_batch(pixels, device))
        predictions.add(batch.start, [BatchPredictions.from_logits(logits, len(pixels))], stream.labels)
        on_batch()
    return predictions.to_table(stream, [images.source_indices], outputs)
