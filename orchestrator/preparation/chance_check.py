"""Detection of a source model that is no better than guessing, which nearly always means a mistake in the study."""

import logging
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import bdtrc

from paretotta.datasets.images import StoredImages
from paretotta.methods import adapt
from paretotta.orchestrator.errors import format_exception
from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.system.process_state import isolate_process_state
from paretotta.orchestrator.trial.adapter_factory import create_source_model
from paretotta.orchestrator.trial.prepared import PreparedTrial, TrialInputs

from .asset_registry import AssetRegistry

logger = logging.getLogger(__name__)

# This is the batch size that the model was probed with. An accurate model passes within a few batches.
BATCH_SIZE = 2
MIN_SAMPLE_COUNT = 20
MAX_SAMPLE_COUNT = 400
SIGNIFICANCE_LEVEL = 0.001


@dataclass(kw_only=True)
class _SampleScore:
    """The number of correct predictions among the images that were sampled so far."""

    correct_count: int = 0
    sample_count: int = 0

    def add_batch(self, correct_count: int) -> None:
        self.correct_count += correct_count
        self.sample_count += BATCH_SIZE

    def is_significantly_above(self, accuracy: float) -> bool:
        """Return whether a one-sided binomial test rejects the hypothesis that the model has only `accuracy`."""
        return bool(bdtrc(self.correct_count - 1, self.sample_count, accuracy) < SIGNIFICANCE_LEVEL)


def collect_near_chance_warnings(trials: Sequence[PreparedTrial], preparer: AssetRegistry) -> list[str]:
    """Return a warning for each model and dataset where the model is near chance on all corruptions of `trials`."""
    inputs_by_group: dict[Hashable, list[TrialInputs]] = {}
    # Trials share their `TrialInputs` objects, which are not hashable.
    for inputs in {id(trial.inputs): trial.inputs for trial in trials}.values():
        group_key = (inputs.model_key, inputs.setting_columns["dataset"], inputs.scored_outputs)
        inputs_by_group.setdefault(group_key, []).append(inputs)

    warnings = []
    for group in inputs_by_group.values():
        image_keys = list(dict.fromkeys(key for inputs in group for key in inputs.image_keys.values()))
        with isolate_process_state():
            try:
                warning = _check_accuracy(group[0], image_keys, preparer)
            except (Exception, SystemExit) as error:
                # The trials will report an error of the model.
                model_name = group[0].setting_columns["model"]
                logger.info("The near-chance check of %s is skipped: %s", model_name, format_exception(error))
                continue
        if warning and warning not in warnings:
            warnings.append(warning)
    return warnings


def _check_accuracy(inputs: TrialInputs, image_keys: Sequence[str], registry: AssetRegistry) -> str | None:
    """Score the source model on a sample of each domain, and return a warning if it is near chance on all together."""
    domains = [registry.get_unverified_images(key) for key in image_keys]
    outputs = np.array(inputs.scored_outputs or range(inputs.setting_columns["classes"]))
    threshold = _compute_near_chance_threshold(len(outputs))
    adapter = adapt(create_source_model(registry.get_model(inputs.model_key), inputs, "fp32"), "source")
    # Each domain starts one batch later than the previous one, so that together they cover the classes.
    sample_orders = [np.roll(_interleave_classes(images), -BATCH_SIZE * index) for index, images in enumerate(domains)]
    domain_scores = [_SampleScore() for _ in domains]
    total_score = _SampleScore()

    for start in range(0, math.ceil(MAX_SAMPLE_COUNT / len(domains)), BATCH_SIZE):
        for images, sample_order, domain_score in zip(domains, sample_orders, domain_scores, strict=True):
            indices = sample_order[start : start + BATCH_SIZE]
            if len(indices) < BATCH_SIZE:
                continue
            logits = adapter(convert_to_float_batch(images.read(indices), torch.device("cpu")))
            correct_count = int(np.count_nonzero(outputs[logits.argmax(1).numpy()] == images.labels[indices]))
            domain_score.add_batch(correct_count)
            total_score.add_batch(correct_count)
            if domain_score.is_significantly_above(threshold) or total_score.is_significantly_above(threshold):
                return None

    if total_score.sample_count < MIN_SAMPLE_COUNT or total_score.correct_count > threshold * total_score.sample_count:
        return None
    return _format_warning(inputs, total_score, len(outputs))


def _compute_near_chance_threshold(class_count: int) -> float:
    """Return the highest accuracy that is near chance: twice that of guessing, but at most ten points above it."""
    chance_accuracy = 1 / class_count
    return chance_accuracy + min(chance_accuracy, 0.1)


def _interleave_classes(images: StoredImages) -> list[int]:
    """Return image indices that cycle through the classes, so that a constant prediction scores at chance level."""
    generator = np.random.default_rng(0)
    classes = generator.permutation(np.unique(images.labels))
    indices_by_class = [generator.permutation(np.flatnonzero(images.labels == label)) for label in classes]
    cycle_count = min(MAX_SAMPLE_COUNT, max(map(len, indices_by_class)))
    return [int(indices[cycle]) for cycle in range(cycle_count) for indices in indices_by_class if cycle < len(indices)]


def _format_warning(inputs: TrialInputs, score: _SampleScore, class_count: int) -> str:
    # The plan stores this text, and reports show it.
    return (
        f"Check the model: without adaptation, {inputs.setting_columns['model']} is near chance on "
        f"{inputs.setting_columns['dataset']} ({score.correct_count} of {score.sample_count} sampled images right, "
        f"with {class_count:,} classes). The usual causes are that no weights were loaded (`weights`), that the images "
        "are not normalised as in training (`mean` and `std`), or that the classes are in another order (`classes`)."
    )
