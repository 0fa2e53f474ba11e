"""A check that a model processes each sample independently, so that samples can be removed from a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from paretotta.methods.errors import format_exception

# Another batch size may select another kernel. Any difference other than rounding is far larger than this.
RELATIVE_TOLERANCE = 1e-3
_VALUE_READING_FUNCTIONS = frozenset(
    {"__bool__", "__float__", "__int__", "__index__", "item", "tolist", "numpy", "__array__", "nonzero"}
)


class _ValueReadDetector(TorchFunctionMode):
    """Detects Python code that reads a tensor's values, and so may take another branch on another batch."""

    has_read_values = False

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.has_read_values |= getattr(func, "__name__", "") in _VALUE_READING_FUNCTIONS
        return func(*args, **kwargs or {})


def find_sample_dependence(
    compute_logits: Callable[[Tensor], Tensor], images: Tensor, batch_logits: Tensor
) -> str | None:
    """Run the first image alone and in two other batches, and compare its logits.

    Args:
        compute_logits: Runs the model on a batch.
        images: A batch of shape (batch_size, ...).
        batch_logits: The logits of all `images` as one batch.

    Returns:
        The reason why the model cannot be assumed to be sample-independent, or None if it is.
    """
    image = images[:1]
    other_images = torch.cat([images[-1:].flip(-1), 1 - images[-1:]])
    rng_state = _get_rng_state(images.device)
    try:
        with torch.no_grad(), _ValueReadDetector() as detector:
            logits_in_batch = compute_logits(torch.cat([other_images, image]))
        with torch.no_grad():
            # NaN propagates through any coupling, however weak. The shapes are equal, so no bit may change.
            logits_with_nan = compute_logits(torch.cat([other_images[1:] * 0.5, other_images[:1] * torch.nan, image]))
        with torch.enable_grad():
            single_logits = compute_logits(image)
    except Exception as error:  # The model may support only one batch size, or reject NaN.
        return f"the model raised on a probe batch ({format_exception(error)})"
    if detector.has_read_values:
        return "the model reads tensor values in Python, so it may branch on them"
    if not torch.equal(rng_state, _get_rng_state(images.device)):
        return "the model draws random numbers"
    if not torch.equal(logits_in_batch[-1], logits_with_nan[-1]):
        return "an image's logits depend on the other images in its batch"
    if not _is_close(single_logits, logits_in_batch[-1:]):
        return "an image's logits depend on the batch size or on its index in the batch"
    if not _is_close(single_logits, batch_logits[:1]):
        return "an image's logits differ between a batch of one and the full batch"
    return None


def _get_rng_state(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state()


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    is_finite = expected.isfinite()
    if actual.shape != expected.shape or not torch.equal(actual.isfinite(), is_finite):
        return False
    # The error is relative to the centered logits, because a common offset does not affect a prediction.
    centered = expected[is_finite] - expected[is_finite].mean()
    return bool((actual.detach() - expected)[is_finite].norm() <= RELATIVE_TOLERANCE * centered.norm())
