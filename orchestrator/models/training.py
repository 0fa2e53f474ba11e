"""Supervised training of a source model."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from paretotta.datasets.images import Images
from paretotta.orchestrator.errors import StudyError

from .wide_resnet import Architecture, WideResNet
from .wrappers import convert_to_float_batch

_MIN_SCHEDULE_STEP_COUNT = 10
_EVALUATION_BATCH_SIZE = 128


def train_model(
    images: Images,
    architecture: Architecture,
    *,
    epochs: int,
    batch_size: int = 128,
    lr: float = 0.1,
    flip: bool = True,
    seed: int = 0,
    on_progress: Callable[[int, float], object] = lambda image_count, loss: None,
) -> WideResNet:
    """Train a WideResNet with Nesterov SGD on a one-cycle schedule, on a GPU if there is one.

    Args:
        images: The labeled training images, which are all read into memory.
        architecture: The network to train.
        epochs: The number of passes over `images`.
        batch_size: The maximum number of images in a batch.
        lr: The peak learning rate.
        flip: Whether to add random horizontal flips to the random shifts.
        seed: The seed of the initial weights, the order of the images and the augmentation.
        on_progress: Called after each step with the batch's number of images and its loss.

    Returns:
        The trained model in evaluation mode.

    Raises:
        StudyError: If the loss is not finite.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    image_count = len(images.labels)
    pixels = torch.from_numpy(images.read(np.arange(image_count)))
    labels = torch.from_numpy(images.labels)
    steps_per_epoch = math.ceil(image_count / batch_size)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = WideResNet(architecture).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, nesterov=True, weight_decay=5e-4)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer,
            max_lr=lr,
            total_steps=max(epochs * steps_per_epoch, _MIN_SCHEDULE_STEP_COUNT),
            pct_start=0.25,
            anneal_strategy="linear",
            cycle_momentum=False,
        )
        for _ in range(epochs):
            for indices in torch.randperm(image_count).tensor_split(steps_per_epoch):
                batch = convert_to_float_batch(_augment_batch(pixels[indices], flip=flip), device)
                loss = F.cross_entropy(model(batch), labels[indices].to(device))
                if not loss.isfinite():
                    raise StudyError(f"Training diverged at a peak learning rate of {lr}. Lower --lr.")
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                scheduler.step()
                on_progress(len(indices), loss.item())
    return model.eval()


@torch.no_grad()
def evaluate_accuracy(model: WideResNet, images: Images) -> float:
    """Compute the accuracy of `model` on `images`, in percent."""
    image_count = len(images.labels)
    device = model.head.weight.device
    predictions = [
        model(convert_to_float_batch(images.read(indices), device)).argmax(1)
        for indices in np.array_split(np.arange(image_count), math.ceil(image_count / _EVALUATION_BATCH_SIZE))
    ]
    return 100 * float((torch.cat(predictions).cpu().numpy() == images.labels).mean())


def _augment_batch(pixels: Tensor, *, flip: bool) -> Tensor:
    """Shift each image by up to an eighth of its shorter side, replicating the border, and flip it at random if `flip`.

    `pixels` and the result have the shape (batch_size, height, width, channels).
    """
    batch_size, height, width, _ = pixels.shape
    max_shift = min(height, width) // 8
    row_shifts, column_shifts = torch.randint(-max_shift, max_shift + 1, (2, batch_size, 1))
    rows = (torch.arange(height) + row_shifts).clamp(0, height - 1)
    columns = (torch.arange(width) + column_shifts).clamp(0, width - 1)
    if flip:
        columns = torch.where(torch.rand(batch_size, 1) < 0.5, columns.flip(1), columns)
    return pixels[torch.arange(batch_size)[:, None, None], rows[:, :, None], columns[:, None, :]]
