"""SoTTA (Gong et al., 2023)."""

from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor, nn

from paretotta.methods.forward import Forward
from paretotta.methods.model.moving_batch_norm import TrainingStatisticsPolicy
from paretotta.methods.objective import Objective
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.class_count import select_by_class_count

from .memory_bank import MemoryBankSchedule, get_majority_classes


class BankEntry(TypedDict):
    """An image in the bank. It is a dict, because state dicts must load with `weights_only=True`."""

    image: Tensor
    label: int  # The predicted class.


def _sample_uniformly(choices: Sequence[int]) -> int:
    return choices[int(torch.randint(len(choices), (), device="cpu"))]


class Sotta(Objective, MemoryBankSchedule):
    """SAM on the entropy of a class-balanced bank of confident images."""

    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "adam", "lr": 1e-3}}
    loop_defaults = {"perturb": "mean"}
    cost = 2.5
    bank_threshold: float | None = option(
        float, None, "The top probability at which SoTTA admits an image.", low=0, high=1
    )

    # The entries are sorted from oldest to newest.
    bank: tuple[BankEntry, ...] = ()

    def create_batch_norm_policy(self, model: nn.Module) -> TrainingStatisticsPolicy:
        return TrainingStatisticsPolicy(model, momentum=0.2)

    def choose_images(self, images: Tensor, logits: Tensor, forward: Forward) -> Tensor | None:
        default_threshold = select_by_class_count(logits, cifar10=0.99, cifar100=0.66, imagenet=0.33)
        threshold = get_or_default(self.bank_threshold, default_threshold)
        confidences, labels = logits.softmax(1).max(1)
        for image, confidence, label in zip(images, confidences.tolist(), labels.tolist(), strict=True):
            if confidence >= threshold:
                self._insert_image(image, label)
        if not self.advance_schedule(len(images)) or not self.bank:
            return None
        return torch.stack([entry["image"] for entry in self.bank])

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        probabilities = logits.softmax(1)
        return -(probabilities * (probabilities + 1e-6).log()).sum(1), None

    def _insert_image(self, image: Tensor, label: int) -> None:
        """Insert `image`. If the bank is full, evict a random entry of a majority class, preferably of `label`."""
        bank = list(self.bank)
        if len(bank) >= self.bank_size:
            labels = [entry["label"] for entry in bank]
            majority_classes = get_majority_classes(labels)
            evicted_label = label if label in majority_classes else _sample_uniformly(majority_classes)
            candidate_indices = [index for index, entry_label in enumerate(labels) if entry_label == evicted_label]
            del bank[_sample_uniformly(candidate_indices)]
        self.bank = (*bank, BankEntry(image=image.clone(), label=label))
