"""RoTTA (Yuan et al., 2023)."""

import math
from contextlib import nullcontext
from operator import itemgetter
from typing import TypedDict

import torch
from torch import Tensor, nn

from paretotta.methods.forward import Forward
from paretotta.methods.model.flat_parameters import FlatParameters
from paretotta.methods.model.moving_batch_norm import RobustStatisticsPolicy
from paretotta.methods.objective import Objective, Step
from paretotta.methods.step.augmentation import augment_images
from paretotta.methods.step.losses import compute_cross_entropy

from .memory_bank import MemoryBankSchedule, get_majority_classes

# The interpolation weights of the new values in the moving averages of the teacher and of BatchNorm's statistics.
TEACHER_UPDATE_RATE = 0.001
STATISTICS_UPDATE_RATE = 0.05


class BankEntry(TypedDict):
    """An image in the bank. It is a dict, because state dicts must load with `weights_only=True`."""

    image: Tensor
    label: int  # The predicted class.
    uncertainty: float  # The entropy, as a fraction of its maximum.
    stream_index: int


class Rotta(Objective, MemoryBankSchedule):
    """A mean teacher on a bank of recent, low-entropy and class-balanced images."""

    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "adam", "lr": 1e-3}}
    cost = 4
    constants = Objective.constants | {"weights", "batch_norm_policy", "teacher_logits", "timeliness"}

    batch_norm_policy: RobustStatisticsPolicy | None = None
    # The entries are sorted by class, and within a class from oldest to newest.
    bank: tuple[BankEntry, ...] = ()

    def create_batch_norm_policy(self, model: nn.Module) -> RobustStatisticsPolicy:
        self.batch_norm_policy = RobustStatisticsPolicy(model, STATISTICS_UPDATE_RATE)
        return self.batch_norm_policy

    def setup(self, forward: Forward, weights: FlatParameters) -> None:
        self.weights = weights
        self.teacher = weights.source.clone()

    def get_scoring_weights(self) -> Tensor:
        return self.teacher

    def choose_images(self, images: Tensor, logits: Tensor, forward: Forward) -> Tensor | None:
        probabilities = logits.softmax(1)
        class_count = logits.shape[1]
        uncertainties = -(probabilities * (probabilities + 1e-6).log()).sum(1) / math.log(class_count)
        samples = zip(images, logits.argmax(1).tolist(), uncertainties.tolist(), strict=True)
        for stream_index, (image, label, uncertainty) in enumerate(samples, self.image_count):
            entry = BankEntry(image=image.clone(), label=label, uncertainty=uncertainty, stream_index=stream_index)
            self._insert_entry(entry, class_count)
        if not self.advance_schedule(len(images)):
            return None
        bank_images = torch.stack([entry["image"] for entry in self.bank])
        ages = logits.new_tensor([self.image_count - entry["stream_index"] for entry in self.bank])
        self.timeliness = (-ages / self.bank_size).sigmoid()
        teacher_mode = self.batch_norm_policy.use_teacher_mode() if self.batch_norm_policy else nullcontext()
        with self.weights.substitute_theta(self.teacher), teacher_mode:
            self.teacher_logits = forward(bank_images)
        return augment_images(bank_images, padding_mode="edge", add_blur_and_noise=True)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        return self.timeliness * compute_cross_entropy(logits, self.teacher_logits), None

    def after_step(self, step: Step) -> None:
        self.teacher.lerp_(step.weights.theta, TEACHER_UPDATE_RATE)
        if self.batch_norm_policy:
            self.batch_norm_policy.commit_updates()

    def _insert_entry(self, new_entry: BankEntry, class_count: int) -> None:
        """Insert `new_entry`. If the bank or its class is full, it must evict an entry with a higher score."""
        bank = list(self.bank)
        labels = [entry["label"] for entry in bank]
        is_within_quota = labels.count(new_entry["label"]) < self.bank_size / class_count
        if not is_within_quota or len(bank) >= self.bank_size:
            current_index = new_entry["stream_index"]
            evictable_labels = get_majority_classes(labels) if is_within_quota else [new_entry["label"]]
            # Of two entries with equal scores, the later one is evicted.
            highest_score, evicted_index = max(
                (self._compute_eviction_score(entry, current_index), index)
                for index, entry in enumerate(bank)
                if entry["label"] in evictable_labels
            )
            if not highest_score > self._compute_eviction_score(new_entry, current_index):
                return
            del bank[evicted_index]
        self.bank = tuple(sorted([*bank, new_entry], key=itemgetter("label")))

    def _compute_eviction_score(self, entry: BankEntry, current_index: int) -> float:
        """Compute the paper's heuristic score, which grows with the age and the uncertainty of `entry`."""
        return 1 / (1 + math.exp((entry["stream_index"] - current_index) / self.bank_size)) + entry["uncertainty"]
