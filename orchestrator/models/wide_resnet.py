"""The WideResNet (Zagoruyko and Komodakis, 2016) that `paretotta train` creates, and its checkpoint file."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from paretotta.datasets.atomic_io import write_atomically
from paretotta.orchestrator.errors import StudyError

# Each value creates a normalization layer for a number of channels.
NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": nn.BatchNorm2d,
    "group": lambda channel_count: nn.GroupNorm(8, channel_count),
    "layer": lambda channel_count: nn.GroupNorm(1, channel_count),
}
_METADATA_KEY = "paretotta.wide_resnet"
_STAGE_COUNT = 3
_STEM_CHANNEL_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The configuration of a WideResNet. The field names are JSON keys in the metadata of its checkpoint.

    Attributes:
        depth: The number of layers, which is 6n + 4 for n blocks in each stage.
        width: The widening factor of the channels.
        norm: A key of `NORMS`.
        classes: The number of classes.
        image_size: The side of the training images, in pixels.
    """

    depth: int
    width: int
    norm: str
    classes: int
    image_size: int


class Block(nn.Module):
    """A pre-activation residual block, with a 1×1 projection on the skip connection if the shape changes."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, create_norm: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.activate = nn.Sequential(create_norm(in_channels), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=stride, padding=1, bias=False),
            create_norm(out_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(out_channels, out_channels, kernel_size=3, padding=1, bias=False),
        )
        self.project: nn.Conv2d | None = None
        if in_channels != out_channels or stride != 1:
            self.project = nn.Conv2d(in_channels, out_channels, kernel_size=1, stride=stride, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activate(features)
        residual: Tensor = self.residual(activated)
        skip: Tensor = features if self.project is None else self.project(activated)
        return residual + skip


class WideResNet(nn.Module):
    """A WideResNet that takes images in [0, 1], of shape (batch_size, 3, height, width)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        blocks_per_stage, remainder = divmod(architecture.depth - 4, 6)
        if remainder or blocks_per_stage < 1:
            raise StudyError(f"depth must be 6n + 4 (10, 16, 22, 28, ...), not {architecture.depth}.")
        self.architecture = architecture
        create_norm = NORMS[architecture.norm]
        in_channels = _STEM_CHANNEL_COUNT
        layers: list[nn.Module] = [nn.Conv2d(3, in_channels, kernel_size=3, padding=1, bias=False)]
        for stage_index in range(_STAGE_COUNT):
            out_channels = _STEM_CHANNEL_COUNT * architecture.width * 2**stage_index
            for block_index in range(blocks_per_stage):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                layers.append(Block(in_channels, out_channels, stride, create_norm))
                in_channels = out_channels
        self.features = nn.Sequential(*layers, create_norm(in_channels), nn.ReLU(inplace=True))
        self.head = nn.Linear(in_channels, architecture.classes)

    def forward(self, images: Tensor) -> Tensor:
        # This normalizes with a mean of 0.5 and a standard deviation of 0.25.
        normalized = 4 * images - 2
        logits: Tensor = self.head(self.features(normalized).mean((2, 3)))
        return logits


def save_checkpoint(model: WideResNet, path: Path) -> None:
    """Write the weights and the architecture of `model` atomically to the safetensors file `path`."""
    state_dict = {key: tensor.cpu().contiguous() for key, tensor in model.state_dict().items()}
    with write_atomically(path) as temporary_path:
        save_file(state_dict, temporary_path, {_METADATA_KEY: json.dumps(asdict(model.architecture))})


def load_checkpoint(path: Path) -> WideResNet:
    """Load a model in evaluation mode from a file that `save_checkpoint` wrote.

    Raises:
        StudyError: If `path` is not such a file.
    """
    try:
        with safe_open(path, "pt") as file:
            architecture = Architecture(**json.loads(file.metadata()[_METADATA_KEY]))
        model = WideResNet(architecture)
        model.load_state_dict(load_file(path))
    except (SafetensorError, OSError, KeyError, TypeError, RuntimeError) as error:
        raise StudyError(
            f"model: {path} is not a checkpoint made by `paretotta train` ({error}). "
            "For other weights, name the architecture too: {name: 'file.py:function', weights: FILE}."
        ) from None
    return model.eval()
