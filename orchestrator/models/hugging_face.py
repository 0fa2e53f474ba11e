"""Hugging Face's image classifiers, with the preprocessing of their image processors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from paretotta.methods.registry.names import format_name_list
from paretotta.orchestrator.errors import StudyError, create_missing_extra_error
from paretotta.orchestrator.study.models import ModelEntry

from .built_model import BuiltModel, Normalization
from .wrappers import ResizeIfNeeded

_PROBE_COLOR = (40, 120, 200)


@dataclass(frozen=True, kw_only=True)
class ProcessorResizer:
    """A resizer that applies an image processor's resize and crop. Normalization runs later, on the model's device."""

    processor: Any

    def __call__(self, image: Image.Image) -> Image.Image:
        pixels = self.processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]
        return Image.fromarray(pixels.permute(1, 2, 0).float().round().byte().numpy())

    def __repr__(self) -> str:
        return f"{type(self.processor).__name__} {self.processor.to_json_string()}"


def build_hugging_face_model(name: str, entry: ModelEntry) -> BuiltModel:
    """Build the classifier `name`, which is a repository or a local directory. Remote code is never run.

    Raises:
        StudyError: If transformers is not installed, some weights would be random, or the processor is unsupported.
    """
    try:
        from transformers import AutoImageProcessor, AutoModelForImageClassification
    except ImportError as error:
        raise create_missing_extra_error("hf", error) from None

    model, loading_info = AutoModelForImageClassification.from_pretrained(
        name,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=bool(entry.weights),
        **entry.arguments,
    )
    if loading_info["missing_keys"] and not entry.weights:
        missing_keys = format_name_list(sorted(loading_info["missing_keys"]))
        raise StudyError(
            f"hf:{name} has no weights for {missing_keys}, so they would be random. Choose a trained classifier."
        )
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    resizer = ProcessorResizer(processor=processor)
    id_to_label = model.config.id2label
    return BuiltModel(
        module=model,
        normalization=_infer_normalization(processor, name),
        photo_size=resizer,
        benchmark_size=ResizeIfNeeded.from_resizer(resizer),
        class_names=tuple(id_to_label[index] for index in range(len(id_to_label))),
    )


def _infer_normalization(processor: Any, model_name: str) -> Normalization:
    """Express the processor's rescaling and normalization for images in [0, 1].

    The result is checked on a probe image, because a processor may have further steps.
    """
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    does_normalize = getattr(processor, "do_normalize", False)
    mean = np.broadcast_to(processor.image_mean if does_normalize else 0, 3) / scale
    std = np.broadcast_to(processor.image_std if does_normalize else 1, 3) / scale
    actual = processor(Image.new("RGB", (256, 256), _PROBE_COLOR), return_tensors="pt")["pixel_values"][0]
    expected = (np.array(_PROBE_COLOR) / 255 - mean) / std
    if not np.allclose(actual.mean((1, 2)), expected, atol=1e-4):
        raise StudyError(
            f"the processor of hf:{model_name} does more than resize, crop and normalize. Write a function that "
            "returns the model with those steps, and name it as file.py:function."
        )
    return Normalization(mean=mean.tolist(), std=std.tolist())
