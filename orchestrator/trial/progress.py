"""The position of a trial in its stream, and the measurements of the batches before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import torch
from torch import Tensor

from paretotta.methods.registry.updates import PHASE_OPTIONS
from paretotta.orchestrator.results.schema import DIAGNOSTIC_COLUMNS


class BatchCosines(TypedDict):
    """The per-sample cosines of one phase of one step. A checkpoint can hold a dict, but not a dataclass."""

    phase: str
    batch_index: int
    cosines: list[float]


@dataclass(kw_only=True)
class TrialProgress:
    """The state of a trial apart from its adapter and its predictions. The field names are keys of checkpoints.

    Attributes:
        diagnostics: Shape (batch_count, len(DIAGNOSTIC_COLUMNS)), with NaN where a step measured nothing.
        cosines: The cosines of the steps that recorded them.
        scored_batch_count: The number of batches whose predictions are stored.
        diverged: Whether a batch had non-finite logits, which ends the trial.
        elapsed_seconds: The time spent on the stream, without the method's setup.
        peak_memory_mb: The largest memory use measured so far.
    """

    diagnostics: Tensor
    cosines: list[BatchCosines] = field(default_factory=list)
    scored_batch_count: int = 0
    diverged: bool = False
    elapsed_seconds: float = 0.0
    peak_memory_mb: float = 0.0

    @classmethod
    def allocate(cls, batch_count: int) -> TrialProgress:
        """Create the progress at the start of a stream of `batch_count` batches."""
        return cls(diagnostics=torch.full((batch_count, len(DIAGNOSTIC_COLUMNS)), torch.nan))

    def add_batch(self, diagnostics: Mapping[str, Any]) -> None:
        """Count the next batch as scored, and store the `Adapter.diagnostics` of its step."""
        batch_index = self.scored_batch_count
        if diagnostics:
            values = [float(diagnostics.get(name, torch.nan)) for name in DIAGNOSTIC_COLUMNS]
            self.diagnostics[batch_index] = torch.tensor(values, device="cpu")
        for phase in PHASE_OPTIONS:
            if f"cosines_{phase}" in diagnostics:
                cosines = diagnostics[f"cosines_{phase}"].tolist()
                self.cosines.append(BatchCosines(phase=phase, batch_index=batch_index, cosines=cosines))
        self.scored_batch_count += 1
