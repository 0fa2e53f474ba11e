"""Conversion of a study's `model` entry to a serialized module that takes images in [0, 1]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import nn

from paretotta.datasets.images import ImageSize
from paretotta.methods.errors import MethodError
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.identity.object_graph import ObjectGraphHash
from paretotta.orchestrator.study.models import ModelEntry
from paretotta.orchestrator.system.process_state import isolate_process_state
from paretotta.orchestrator.user_code.loading import is_user_code_spec, load_user_code
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .built_model import BuiltModel, Normalization
from .checkpoints import accept_legacy_format
from .clip import build_clip_model
from .digits import get_digits_checkpoint_path
from .hubs import build_timm_model, build_torchvision_model
from .hugging_face import build_hugging_face_model
from .memo_resnet import build_memo_model
from .weights import load_weights
from .wide_resnet import load_checkpoint
from .wrappers import Grayscale, Normalized

# A builder takes the model's name without its scheme, and the entry.
type _Builder = Callable[[str, ModelEntry], BuiltModel]


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceModel:
    """A loaded model before adaptation.

    Attributes:
        serialized: The module, which takes images in [0, 1].
        name: The display name, without any absolute path.
        content_digest: The hash of the weights, and of the user's code and values that are reachable from the module.
        reads_external_inputs: Whether that code may read a file or an environment variable when it is called.
        photo_size: How to resize the images of a dataset whose images vary in size.
        benchmark_size: How to resize the images of a corruption benchmark, which all have one size.
        class_names: The name of each output, if the model declares them.
    """

    serialized: SerializedObject
    name: str
    content_digest: str
    reads_external_inputs: bool
    photo_size: ImageSize
    benchmark_size: ImageSize
    class_names: tuple[str, ...] | None

    def with_grayscale_input(self) -> SourceModel:
        """Return a copy that converts RGB images to grayscale, for a model that takes one channel."""
        module = Grayscale(self.serialized.deserialize()).eval()
        serialized = SerializedObject(module, self.serialized.sources, self.serialized.packages)
        return replace(self, serialized=serialized, content_digest=_hash_model(serialized).digest)


def load_model(entry: ModelEntry, class_count: int = 0, class_names: Sequence[str] | None = None) -> SourceModel:
    """Load the model that `entry` describes.

    Args:
        entry: The study's model entry.
        class_count: The dataset's number of classes, which selects the RobustBench zoo.
        class_names: The dataset's class names, from which a CLIP model computes its head.

    Raises:
        StudyError: If the model or its weights cannot be loaded.
    """
    if is_user_code_spec(entry.name):
        # The user's function declares no image sizes or class names.
        built_model = BuiltModel(module=nn.Identity())
        with accept_legacy_format():
            serialized = load_user_code(entry.name, lambda function: _build_user_module(function, entry)).serialized
    else:
        # This seeds the generators, so that a model with some random weights is the same in every run.
        with isolate_process_state(), accept_legacy_format():
            built_model = _build_named_model(entry, class_count, class_names)
            serialized = SerializedObject(_prepare_module(built_model.module, entry, built_model.normalization))
    model_hash = _hash_model(serialized)
    return SourceModel(
        serialized=serialized,
        name=_format_display_name(entry),
        content_digest=model_hash.digest,
        reads_external_inputs=model_hash.reads_external_inputs,
        photo_size=entry.image_size or built_model.photo_size,
        benchmark_size=entry.image_size or built_model.benchmark_size,
        class_names=built_model.class_names,
    )


def _hash_model(serialized: SerializedObject) -> ObjectGraphHash:
    return ObjectGraphHash(serialized.deserialize(), serialized.packages)


def _format_display_name(entry: ModelEntry) -> str:
    if entry.label:
        return entry.label
    unqualified_name = entry.name.partition(":")[2] if entry.scheme else entry.name
    if Path(unqualified_name).is_absolute():
        unqualified_name = Path(unqualified_name).name
    name = ":".join(part for part in (entry.scheme, unqualified_name) if part)
    return f"{name} ({Path(entry.weights).name})" if entry.weights else name


def _build_user_module(function: Callable[..., object], entry: ModelEntry) -> nn.Module:
    module = function(**entry.arguments)
    if not isinstance(module, nn.Module):
        raise StudyError(f"model: {entry.name} returned {type(module).__name__}. It must return a torch.nn.Module.")
    return _prepare_module(module, entry, None)


def _prepare_module(module: nn.Module, entry: ModelEntry, default_normalization: Normalization | None) -> nn.Module:
    """Move `module` to the CPU in evaluation mode, load the entry's weights, and prepend the normalization."""
    # These calls are not chained, because a model that overrides `train` may return None from it.
    module.cpu()
    module.eval()
    # CLIP's weights cover both encoders, so they were loaded before its head was computed.
    if entry.weights and entry.scheme != "clip":
        load_weights(module, Path(entry.weights), entry.weights_key)
    normalization = Normalization(mean=entry.mean, std=entry.std) if entry.mean and entry.std else default_normalization
    if normalization is None:
        return module
    return Normalized(module, normalization.mean, normalization.std).eval()


def _build_named_model(entry: ModelEntry, class_count: int, class_names: Sequence[str] | None) -> BuiltModel:
    """Build a model that is given as SCHEME:NAME or as the path of a checkpoint."""
    name = entry.name.partition(":")[2]
    builders: dict[str | None, _Builder] = {
        "timm": build_timm_model,
        "torchvision": build_torchvision_model,
        "hf": build_hugging_face_model,
        "clip": partial(build_clip_model, class_names=class_names),
        "memo": build_memo_model,
    }
    if entry.scheme in builders:
        return _run_builder(builders[entry.scheme], name, entry)
    if entry.mean or entry.arguments:
        raise StudyError(
            f"model: {entry.name} has a fixed architecture and normalizes its images. Remove mean, std and arguments."
        )
    if entry.scheme == "robustbench":
        from .robustbench_zoo import build_robustbench_model

        return build_robustbench_model(name, class_count)
    path = get_digits_checkpoint_path(name) if entry.scheme == "digits" else _resolve_checkpoint_path(entry.name)
    module = load_checkpoint(path)
    return BuiltModel(module=module, photo_size=module.architecture.image_size)


def _run_builder(builder: _Builder, name: str, entry: ModelEntry) -> BuiltModel:
    """Call `builder`, and convert any exception to a `StudyError` for the key `model`."""
    try:
        return builder(name, entry)
    except (StudyError, MethodError) as error:
        raise StudyError(f"model: {error}") from None
    except Exception as error:  # The hubs raise many exception types.
        remedy = "Check the name and the arguments." if entry.arguments else "Check the name and the connection."
        raise StudyError(f"model: could not load {entry.name}. {remedy} ({error})") from None


def _resolve_checkpoint_path(name: str) -> Path:
    if name.endswith(".py") or not Path(name).is_file():
        raise StudyError(
            f"model: {name} is not a checkpoint file. Give one made by `paretotta train`, or file.py:function, "
            "timm:NAME, torchvision:NAME, hf:NAME, clip:NAME, robustbench:NAME or memo:resnet26_gn."
        )
    return Path(name)
