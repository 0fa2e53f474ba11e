"""The test-time augmentation that CoTTA, ROID and RoTTA share."""

import torch
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import functional as T


def _adjust_gamma(images: Tensor, gamma: float) -> Tensor:
    adjusted: Tensor = T.adjust_gamma(images.clamp(1e-8, 1), gamma)
    return adjusted


# Each function with the lower and upper bound of its factor.
_COLOR_ADJUSTMENTS = [
    (T.adjust_brightness, 0.6, 1.4),
    (T.adjust_contrast, 0.7, 1.3),
    (T.adjust_saturation, 0.5, 1.5),
    (T.adjust_hue, -0.06, 0.06),
    (_adjust_gamma, 0.7, 1.3),
]
_AFFINE = transforms.RandomAffine(15, (1 / 16, 1 / 16), (0.9, 1.1), interpolation=T.InterpolationMode.BILINEAR)
_BLUR = transforms.GaussianBlur(5, (0.001, 0.5))
_FLIP = transforms.RandomHorizontalFlip()


def augment_images(images: Tensor, *, padding_mode: str, add_blur_and_noise: bool) -> Tensor:
    """Apply color jitter, an affine transform and a flip, with one draw of their parameters for the whole batch.

    Args:
        images: Images in [0, 1], of shape (batch_size, 3, height, width).
        padding_mode: The padding before the affine transform, as in `torchvision.transforms.functional.pad`.
        add_blur_and_noise: Whether to add CoTTA's Gaussian blur and Gaussian noise.

    Returns:
        Images in [0, 1], of the same shape.
    """
    size = list(images.shape[2:])
    images = images.clamp(0, 1).contiguous()
    for index in torch.randperm(len(_COLOR_ADJUSTMENTS)).tolist():
        adjust, low, high = _COLOR_ADJUSTMENTS[index]
        images = adjust(images, torch.empty(1).uniform_(low, high).item())
    images = _AFFINE(T.pad(images, min(size) // 2, padding_mode=padding_mode))
    if add_blur_and_noise:
        images = _BLUR(images)
    images = _FLIP(T.center_crop(images, size))
    if add_blur_and_noise:
        images = images + 0.005 * torch.randn(images.shape).to(images)
    return images.clamp(0, 1)
