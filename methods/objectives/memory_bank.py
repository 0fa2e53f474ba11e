"""The step schedule and the class balancing that the methods with a memory bank share."""

from collections import Counter
from collections.abc import Sequence

from paretotta.methods.registry.options import HasOptions, option


class MemoryBankSchedule(HasOptions):
    """A mixin that schedules one step for every `bank_size` test images."""

    bank_size: int = option(int, 64, "Images in the bank of SoTTA or RoTTA, and between two steps.", low=1)
    image_count = 0

    def advance_schedule(self, batch_size: int) -> bool:
        """Count a batch, and return whether a step is due. A batch that is larger than the bank gets one step."""
        previous_count = self.image_count
        self.image_count += batch_size
        return self.image_count // self.bank_size > previous_count // self.bank_size


def get_majority_classes(labels: Sequence[int]) -> list[int]:
    """Return the most frequent values of `labels`, in ascending order."""
    counts = Counter(labels)
    return sorted(label for label, count in counts.items() if count == max(counts.values()))
