"""Loading of source models, and the probe that determines their outputs and operations."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from paretotta.methods.integration import OutputFormat, infer_logits
from paretotta.orchestrator.errors import StudyError, format_exception
from paretotta.orchestrator.identity.components import hash_model_operations
from paretotta.orchestrator.identity.operations import create_probe_images
from paretotta.orchestrator.models.loading import SourceModel, load_model
from paretotta.orchestrator.study.models import ModelEntry
from paretotta.orchestrator.system.process_state import isolate_process_state

logger = logging.getLogger(__name__)


@contextmanager
def isolate_user_code(error_prefix: str) -> Iterator[None]:
    """Run the enclosed code with standard process settings, and raise its errors as `StudyError` with this prefix."""
    try:
        with isolate_process_state():
            yield
    except StudyError:
        raise
    except (Exception, SystemExit) as error:
        raise StudyError(f"{error_prefix}: {format_exception(error)}") from None


@dataclass(frozen=True, kw_only=True)
class ProbedModel:
    """A model, and what a forward pass on probe images has shown about it.

    Attributes:
        model: The model that passed the probe, including the conversion to grayscale if it needs one.
        class_count: The number of its logits.
        output_format: The way to extract logits from its return value.
        operations_hash: The hash of the operations that it ran.
    """

    model: SourceModel
    class_count: int
    output_format: OutputFormat
    operations_hash: str


class SourceModelLoader:
    """Loads each source model once, and probes it once for each image shape."""

    def __init__(self, on_message: Callable[[str], object]) -> None:
        self._on_message = on_message
        self.load = cache(self._load_model)
        self.probe = cache(_probe_with_grayscale_fallback)

    def _load_model(self, entry: ModelEntry, class_count: int, class_names: tuple[str, ...] | None) -> SourceModel:
        self._on_message(f"Loading {entry}{entry.download_notice}")
        return load_model(entry, class_count, class_names)


def _probe_with_grayscale_fallback(model: SourceModel, image_shape: tuple[int, ...]) -> ProbedModel:
    """Probe `model` with RGB images and, if that fails, with one channel. If both fail, raise the first error."""
    try:
        return _probe_model(model, image_shape)
    except StudyError as rgb_error:
        logger.info("Retrying %s with grayscale images, because RGB images failed: %s", model.name, rgb_error)
        try:
            return _probe_model(model.with_grayscale_input(), image_shape)
        except StudyError as grayscale_error:
            logger.debug("%s also fails on grayscale images: %s", model.name, grayscale_error)
        raise


def _probe_model(model: SourceModel, image_shape: tuple[int, ...]) -> ProbedModel:
    height, width = image_shape[:2]
    with isolate_user_code(f"model: {model.name} fails on a batch of {width}×{height} images (see image_size)"):
        images = create_probe_images(image_shape)
        logits, output_format = infer_logits(model.serialized.deserialize(), images)
        operations_hash = hash_model_operations(model.serialized, image_shape)
    if logits.ndim != 2 or len(logits) != len(images):
        raise StudyError(
            f"model: {model.name} must return logits of shape ({len(images)}, class_count) for {len(images)} images, "
            f"got {tuple(logits.shape)}."
        )
    return ProbedModel(
        model=model, class_count=logits.shape[1], output_format=output_format, operations_hash=operations_hash
    )
