"""Models from timm and torchvision. If the entry has `weights`, only the architecture comes from the library."""

import warnings

from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.study.models import ModelEntry

from .built_model import BuiltModel, Normalization


def build_timm_model(name: str, entry: ModelEntry) -> BuiltModel:
    """Build the timm model `name`.

    Raises:
        StudyError: If `entry` changes `num_classes` without giving `weights`.
    """
    # Older versions of timm use a deprecated part of torch, and users cannot act on that warning.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import timm

    arguments = entry.arguments
    model = timm.create_model(name, pretrained=not entry.weights, **arguments)
    data_config = timm.data.resolve_model_data_config(model)
    pretrained_class_count = model.pretrained_cfg.get("num_classes")
    class_count = arguments.get("num_classes", pretrained_class_count)
    if not entry.weights and class_count != pretrained_class_count:
        raise StudyError(
            f"timm:{name} was trained on {pretrained_class_count} classes, so a head with num_classes={class_count} "
            "would be random. Give weights."
        )

    mean = data_config["mean"]
    std = data_config["std"]
    if arguments.get("in_chans") == 1:
        mean = [sum(mean) / len(mean)]
        std = [sum(std) / len(std)]

    # The user's weights may have been trained at any size, unless the architecture fixes it.
    has_known_size = not entry.weights or model.pretrained_cfg.get("fixed_input_size")
    default_size = data_config["input_size"][-1] if has_known_size else None
    image_size = arguments.get("img_size", default_size)
    return BuiltModel(
        module=model,
        normalization=Normalization(mean=mean, std=std),
        photo_size=image_size if isinstance(image_size, int) else None,
    )


def build_torchvision_model(name: str, entry: ModelEntry) -> BuiltModel:
    """Build the torchvision model `name`, which is "ARCHITECTURE" or "ARCHITECTURE.WEIGHTS"."""
    from torchvision import models

    architecture, _, tag = name.partition(".")
    weights_enum = models.get_model_weights(architecture)
    if tag:
        pretrained_weights = weights_enum[resolve_name(tag, weights_enum.__members__, "weights")]
    else:
        # This selects V1 instead of DEFAULT, because the published adaptation results are for the V1 weights.
        pretrained_weights = next(iter(weights_enum))
    preset = pretrained_weights.transforms()
    model = models.get_model(architecture, weights=None if entry.weights else pretrained_weights, **entry.arguments)
    image_size = getattr(model, "image_size", None) if entry.weights else preset.crop_size[0]
    return BuiltModel(
        module=model, normalization=Normalization(mean=preset.mean, std=preset.std), photo_size=image_size
    )
