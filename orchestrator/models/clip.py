"""open_clip's models as zero-shot classifiers. The text encoder computes the head; only the image encoder adapts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from paretotta.datasets.atomic_io import write_bytes_atomically
from paretotta.datasets.classes import IMAGENET_CLASS_COUNT, are_wordnet_ids
from paretotta.datasets.locations import get_cache_root
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError, create_missing_extra_error
from paretotta.orchestrator.identity.digests import hash_json, hash_tensor
from paretotta.orchestrator.study.models import ModelEntry

from .built_model import BuiltModel, Normalization
from .weights import load_weights
from .wrappers import ResizeIfNeeded

DEFAULT_TEMPLATES = ("a photo of a {}.",)
_PROMPT_BATCH_SIZE = 32


class ZeroShot(nn.Module):
    """An image encoder with a linear head that computes scaled cosine similarities.

    Args:
        visual: The image encoder.
        class_embeddings: A tensor of shape (class_count, embedding_size). The norm of each row is the logit scale.
    """

    def __init__(self, visual: nn.Module, class_embeddings: Tensor) -> None:
        super().__init__()
        class_count, embedding_size = class_embeddings.shape
        self.visual = visual
        self.head = nn.Linear(embedding_size, class_count, bias=False)
        self.head.weight = nn.Parameter(class_embeddings)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(nn.functional.normalize(self.visual(images), dim=1))
        return logits


@dataclass(frozen=True, kw_only=True)
class Transforms:
    """A resizer that applies the resize and crop steps of open_clip's preprocessing."""

    steps: tuple[Any, ...]

    def __call__(self, image: Image.Image) -> Image.Image:
        for step in self.steps:
            image = step(image)
        return image


def build_clip_model(name: str, entry: ModelEntry, class_names: Sequence[str] | None) -> BuiltModel:
    """Build a zero-shot classifier.

    Args:
        name: "ARCHITECTURE/WEIGHTS" or "hf-hub:REPOSITORY".
        entry: The study's model entry, with the arguments, weights and prompt templates.
        class_names: The dataset's class names, or None if it has only numeric labels.

    Raises:
        StudyError: If open_clip is not installed, or `class_names` is None.
    """
    try:
        import open_clip
    except ImportError as error:
        raise create_missing_extra_error("clip", error) from None

    class_phrases = _list_class_phrases(class_names, open_clip)
    arguments = entry.arguments
    if name.startswith("hf-hub:"):
        architecture = name
        tag = None
    else:
        architecture, _, tag = name.partition("/")
        architecture = resolve_name(architecture, open_clip.list_models(), "open_clip model")
        available_tags = open_clip.list_pretrained_tags_by_model(architecture)
        tag = resolve_name(tag, available_tags, f"weights after {architecture}/:")
        # OpenAI's weights were trained with QuickGELU, but open_clip only warns if the architecture lacks it.
        uses_quick_gelu = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu", False)
        arguments.setdefault("force_quick_gelu", uses_quick_gelu)
    model, _, preprocess = open_clip.create_model_and_transforms(architecture, pretrained=tag, **arguments)
    model.eval()
    if entry.weights:
        load_weights(model, Path(entry.weights), entry.weights_key)

    templates = entry.template or DEFAULT_TEMPLATES
    prompts = [template.replace("{}", phrase) for phrase in class_phrases for template in templates]
    tokens = open_clip.get_tokenizer(architecture)(prompts).unflatten(0, (len(class_phrases), len(templates)))
    class_embeddings = _load_class_embeddings(model, tokens)

    *resize_steps, _to_rgb, _to_tensor, normalize = preprocess.transforms
    resizer = Transforms(steps=tuple(resize_steps))
    return BuiltModel(
        module=ZeroShot(model.visual, class_embeddings),
        normalization=Normalization(mean=normalize.mean, std=normalize.std),
        photo_size=resizer,
        benchmark_size=ResizeIfNeeded.from_resizer(resizer),
    )


def _list_class_phrases(class_names: Sequence[str] | None, open_clip: ModuleType) -> list[str]:
    """List the phrase that stands for each class in a prompt. WordNet ids and ImageNet indices are translated."""
    if class_names is None:
        raise StudyError("a clip: model needs the names of the classes, but the arrays hold only numbers. Set classes.")
    has_wordnet_ids = are_wordnet_ids(class_names)
    if len(class_names) == IMAGENET_CLASS_COUNT and (has_wordnet_ids or all(map(str.isdecimal, class_names))):
        return list(open_clip.IMAGENET_CLASSNAMES)
    if has_wordnet_ids:
        from timm.data import ImageNetInfo

        imagenet_info = ImageNetInfo("imagenet-22k")
        return [imagenet_info.label_name_to_description(name).partition(",")[0] for name in class_names]
    return [name.replace("_", " ") for name in class_names]


def _load_class_embeddings(model: Any, tokens: Tensor) -> Tensor:
    """Load the class embeddings from the cache, computing them first if they are missing."""
    text_digests = [hash_tensor(tensor) for key, tensor in model.state_dict().items() if not key.startswith("visual.")]
    cache_key = hash_json([text_digests, repr(model), hash_tensor(tokens)])
    cache_path = get_cache_root() / "models" / f"clip-{cache_key}.safetensors"
    if not cache_path.exists():
        write_bytes_atomically(cache_path, safetensors.torch.save({"rows": _compute_class_embeddings(model, tokens)}))
    return safetensors.torch.load(cache_path.read_bytes())["rows"].clone()


@torch.no_grad()
def _compute_class_embeddings(model: Any, tokens: Tensor) -> Tensor:
    """Compute the mean text embedding of each class in float64, so that every machine rounds to the same weights.

    Args:
        model: The open_clip model.
        tokens: The prompts, of shape (class_count, template_count, context_length).

    Returns:
        A float32 tensor of shape (class_count, embedding_size). The norm of each row is the logit scale.
    """
    model.double()
    batches = tokens.flatten(0, 1).split(_PROMPT_BATCH_SIZE)
    prompt_embeddings = torch.cat([model.encode_text(batch, normalize=True) for batch in batches])
    mean_embeddings = prompt_embeddings.unflatten(0, tokens.shape[:2]).mean(1)
    class_embeddings: Tensor = model.logit_scale.exp() * nn.functional.normalize(mean_embeddings, dim=1)
    model.float()
    return class_embeddings.float()
