"""MEMO's views of an image: a crop and a flip, then AugMix (Hendrycks et al., 2020) at its lowest severity."""

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision import transforms

OPERATION_COUNT = 9
CHAIN_COUNT = 3
MAX_CHAIN_DEPTH = 3
# The authors' fill value. On an RGB image, Pillow interprets it as dark red.
FILL_COLOR = 128


def create_views(image: Tensor, view_count: int, is_large: bool, rng: np.random.Generator) -> Tensor:
    """Create augmented views of one image.

    Args:
        image: An image in [0, 1], of shape (3, height, width).
        view_count: The number of views.
        is_large: Whether to use ImageNet's random resized crop instead of CIFAR's padded crop.
        rng: The generator of AugMix. The crop and the flip draw from torch's global generator.

    Returns:
        Views in [0, 1], of shape (view_count, 3, height, width).
    """
    pil_image = transforms.functional.to_pil_image((image.float().clamp(0, 1) * 255).round().byte().cpu())
    size = list(image.shape[1:])
    crop = transforms.RandomResizedCrop(size) if is_large else transforms.RandomCrop(size, padding=4)
    flip = transforms.RandomHorizontalFlip()
    views = []
    for _ in range(view_count):
        base_image = flip(crop(pil_image))
        base_weight = rng.random()
        view = base_weight * np.atleast_3d(np.asarray(base_image, np.float32))
        for chain_weight in rng.dirichlet(np.ones(CHAIN_COUNT)):
            augmented = base_image
            for _ in range(rng.integers(1, MAX_CHAIN_DEPTH + 1)):
                augmented = _apply_random_operation(augmented, rng)
            view += (1 - base_weight) * float(chain_weight) * np.atleast_3d(np.asarray(augmented, np.float32))
        views.append(view)
    return torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2) / 255


def _apply_random_operation(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    operation_index = rng.integers(OPERATION_COUNT)
    level = rng.uniform(0.1, 1)
    sign = 2 * int(rng.integers(2)) - 1
    if operation_index == 0:
        return _apply_autocontrast(image)
    if operation_index == 1:
        return ImageOps.equalize(image)
    if operation_index == 2:
        return ImageOps.posterize(image, 4)
    if operation_index == 3:
        return ImageOps.solarize(image, 256 - int(25.6 * level))
    if operation_index == 4:
        return image.rotate(sign * int(3 * level), Image.Resampling.BILINEAR, fillcolor=FILL_COLOR)
    shear = sign * 0.03 * level
    shift = sign * int(level * image.width / 30)
    affine_matrices = [(1, shear, 0, 0, 1, 0), (1, 0, 0, shear, 1, 0), (1, 0, shift, 0, 1, 0), (1, 0, 0, 0, 1, shift)]
    matrix = affine_matrices[operation_index - 5]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=FILL_COLOR)


def _apply_autocontrast(image: Image.Image) -> Image.Image:
    """Apply `ImageOps.autocontrast` as the authors ran it. Pillow 13.1 rounds its lookup table differently."""
    levels = np.arange(256)
    tables = []
    for band in map(np.asarray, image.split()):
        low = int(band.min())
        high = int(band.max())
        scale = 255 / (high - low) if high > low else 1.0
        offset = -low * scale if high > low else 0.0
        tables.append((levels * scale + offset).clip(0, 255).astype(int))
    return image.point(np.concatenate(tables).tolist())
