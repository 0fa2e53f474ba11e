"""Conversion of each batch's logits into the table of per-image outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from paretotta.datasets.images import Indices
from paretotta.datasets.streams import SampleStream
from paretotta.orchestrator.results.outcomes import INVALID_PREDICTION, OUTCOMES_SCHEMA, round_mantissa


def map_labels_to_outputs(stream: SampleStream, outputs: Sequence[int] | None) -> SampleStream:
    """Replace each label by its index in `outputs`, the sorted model outputs that are scored. None scores all."""
    if not outputs:
        return stream
    return replace(stream, labels=np.searchsorted(outputs, stream.labels))


@dataclass(frozen=True, kw_only=True)
class BatchPredictions:
    """The predictions for one batch, on the model's device.

    Attributes:
        predictions: Shape (batch_size,), with `INVALID_PREDICTION` for a sample that diverged.
        log_probabilities: Shape (batch_size, class_count).
    """

    predictions: Tensor
    log_probabilities: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, batch_size: int) -> BatchPredictions:
        """Compute the predictions from `logits` of shape (batch_size, class_count)."""
        if logits.ndim != 2 or len(logits) != batch_size:
            raise ValueError(
                f"The method must return logits of shape ({batch_size}, class_count), got {tuple(logits.shape)}."
            )
        max_logits, predictions = logits.max(1)
        # A logit of −inf only excludes its class, whereas NaN propagates to the maximum.
        return cls(
            predictions=torch.where(max_logits.isfinite(), predictions, INVALID_PREDICTION),
            log_probabilities=logits.float().log_softmax(1),
        )


@dataclass(kw_only=True)
class PredictionBuffer:
    """The outcome at each position of a stream. The field names are keys of checkpoints.

    Each tensor has shape (sample_count,) and is on the CPU. A sample that has not been scored counts as wrong, and its
    probabilities are NaN.
    """

    predictions: Tensor
    confidence: Tensor
    label_log_probability: Tensor

    @classmethod
    def allocate(cls, sample_count: int) -> PredictionBuffer:
        """Create a buffer in which no sample has been scored."""
        return cls(
            predictions=torch.full((sample_count,), INVALID_PREDICTION, dtype=torch.int32),
            confidence=torch.full((sample_count,), torch.nan),
            label_log_probability=torch.full((sample_count,), torch.nan),
        )

    def add(self, start: int, batches: Sequence[BatchPredictions], labels: Indices) -> int:
        """Store consecutive batches, up to but not including the first one that diverged.

        Args:
            start: The position in the stream of the first sample of `batches`.
            batches: The batches' predictions.
            labels: The labels of the whole stream.

        Returns:
            The number of batches that were stored.
        """
        self._write(start, batches, labels)
        for batch_index, batch in enumerate(batches):
            stop = start + len(batch.predictions)
            if (self.predictions[start:stop] == INVALID_PREDICTION).any():
                self._clear_from(start)
                return batch_index
            start = stop
        return len(batches)

    def _write(self, start: int, batches: Sequence[BatchPredictions], labels: Indices) -> None:
        log_probabilities = torch.cat([batch.log_probabilities for batch in batches])
        sample_count, class_count = log_probabilities.shape
        positions = slice(start, start + sample_count)
        max_label = labels[positions].max()
        if max_label >= class_count:
            raise ValueError(f"The method returned {class_count} logits, but a label is {max_label}.")
        batch_labels = torch.from_numpy(labels[positions]).to(log_probabilities.device)
        self.predictions[positions] = torch.cat([batch.predictions for batch in batches]).cpu()
        self.confidence[positions] = log_probabilities.amax(1).exp().cpu()
        self.label_log_probability[positions] = log_probabilities.gather(1, batch_labels[:, None])[:, 0].cpu()

    def _clear_from(self, start: int) -> None:
        self.predictions[start:] = INVALID_PREDICTION
        self.confidence[start:] = torch.nan
        self.label_log_probability[start:] = torch.nan

    def to_table(
        self, stream: SampleStream, source_indices: Sequence[Indices], outputs: Sequence[int] | None
    ) -> pa.Table:
        """Create the table of outcomes, with `OUTCOMES_SCHEMA` and one row for each position of `stream`.

        Args:
            stream: The stream that was scored.
            source_indices: For each of `stream.domains`, the index of each of its images in the whole dataset.
            outputs: The model outputs that are scored, or None for all. The table has the model's class indices.
        """
        corruptions = list(dict.fromkeys(corruption for corruption, _ in stream.domains))
        corruption_indices = np.array([corruptions.index(corruption) for corruption, _ in stream.domains], np.int32)
        severities = np.array([severity for _, severity in stream.domains], np.int8)
        domain_offsets = np.cumsum([0, *map(len, source_indices)])
        labels = stream.labels
        predictions = self.predictions.numpy()
        if outputs:
            # INVALID_PREDICTION is −1, so it indexes the last element and maps to itself.
            model_outputs = np.array([*outputs, INVALID_PREDICTION])
            labels = model_outputs[labels]
            predictions = model_outputs[predictions]
        columns = [
            pa.DictionaryArray.from_arrays(corruption_indices[stream.domain_indices], corruptions),
            severities[stream.domain_indices],
            np.concatenate(source_indices, dtype=np.int32)[
                domain_offsets[stream.domain_indices] + stream.image_indices
            ],
            labels.astype(np.int32),
            predictions.astype(np.int32),
            round_mantissa(self.confidence.numpy()),
            round_mantissa(self.label_log_probability.numpy()),
        ]
        return pa.table(columns, schema=OUTCOMES_SCHEMA)
