"""The CIFAR-10 ResNet-26 with GroupNorm that was published with MEMO (Zhang, Levine and Finn, 2022; MIT license)."""

import hashlib
from pathlib import Path

from filelock import FileLock
from torch import Tensor, nn

from paretotta.datasets.catalog import Archive
from paretotta.datasets.errors import DataError
from paretotta.datasets.locations import get_data_root
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.study.models import ModelEntry

from .built_model import BuiltModel, Normalization
from .weights import load_weights

MODEL_NAME = "resnet26_gn"
CHECKPOINT = Archive(
    url="https://raw.githubusercontent.com/zhangmarvin/memo/228b2908d271c954ef8bf19cf143ede3b2fa8e3e/"
    "cifar-10-exps/results/cifar10_rn26_gn/ckpt.pth",
    size=2_989_337,
    md5="d3a641c0a3943b1531ce0b56c0870e0c",
    corruptions=(),
)
_GROUP_COUNT = 8
_BLOCKS_PER_STAGE = 4


class Block(nn.Module):
    """A pre-activation residual block, which halves the resolution if it adds channels.

    The layers are named as in the checkpoint, which calls the GroupNorm layers `bn`.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.added_channels = out_channels - in_channels
        stride = 2 if self.added_channels else 1
        self.bn1 = nn.GroupNorm(_GROUP_COUNT, in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=stride, padding=1, bias=False)
        self.bn2 = nn.GroupNorm(_GROUP_COUNT, out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, kernel_size=3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(self.bn1(features).relu_())
        residual: Tensor = self.conv2(self.bn2(hidden).relu_())
        if self.added_channels:
            features = nn.functional.avg_pool2d(features, 2)
            features = nn.functional.pad(features, (0, 0, 0, 0, 0, self.added_channels))
        return features + residual


def _build_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    blocks = [Block(in_channels, out_channels)]
    blocks.extend(Block(out_channels, out_channels) for _ in range(_BLOCKS_PER_STAGE - 1))
    return nn.Sequential(*blocks)


class ResNet26(nn.Module):
    """MEMO's network, which takes images in [-1, 1]."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, kernel_size=3, padding=1, bias=False)
        self.layer1 = _build_stage(16, 16)
        self.layer2 = _build_stage(16, 32)
        self.layer3 = _build_stage(32, 64)
        self.bn = nn.GroupNorm(_GROUP_COUNT, 64)
        self.fc = nn.Linear(64, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layer3(self.layer2(self.layer1(self.conv1(images))))
        logits: Tensor = self.fc(self.bn(features).relu_().mean((2, 3)))
        return logits


def build_memo_model(name: str, entry: ModelEntry) -> BuiltModel:
    """Build MEMO's network, with the published weights unless `entry` has `weights`. `name` must be `MODEL_NAME`."""
    resolve_name(name, [MODEL_NAME], "MEMO model")
    model = ResNet26(**entry.arguments)
    if not entry.weights:
        load_weights(model, _fetch_checkpoint())
    return BuiltModel(module=model, normalization=Normalization(mean=[0.5] * 3, std=[0.5] * 3), photo_size=32)


def _fetch_checkpoint() -> Path:
    """Return the path of the published checkpoint, after downloading it if necessary and verifying its MD5."""
    path = get_data_root() / "models" / f"{MODEL_NAME}.pth"
    if not path.exists():
        _download_checkpoint(path)
    md5 = hashlib.md5(path.read_bytes()).hexdigest()
    if md5 != CHECKPOINT.md5:
        raise StudyError(
            f"{path} is not the published checkpoint: expected MD5 {CHECKPOINT.md5}, got {md5}. "
            "Move or delete the file, so that it is downloaded again."
        )
    return path


def _download_checkpoint(path: Path) -> None:
    from paretotta.datasets.download import download_archive

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        # Another process may have downloaded it while this one waited for the lock.
        if path.exists():
            return
        partial_path = path.with_suffix(".part")
        try:
            download_archive(CHECKPOINT, partial_path, lambda downloaded_bytes, total_bytes: None)
        except DataError as error:
            raise StudyError(f"{error} Or download it manually to {path}.") from None
        partial_path.rename(path)
