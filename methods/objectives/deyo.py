"""DeYO (Lee et al., 2024)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.registry.options import get_or_default, option
from paretotta.methods.step.class_count import scale_max_entropy
from paretotta.methods.step.losses import entropy
from paretotta.methods.step.tensors import to_device

from .top_layers import is_below_top_layers

# The number of tiles along each image axis.
GRID_SIZE = 4


def _resize_images(images: Tensor, size: tuple[int, ...]) -> Tensor:
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bilinear", antialias=True)


def shuffle_tiles(images: Tensor) -> Tensor:
    """Split each image into a grid of tiles and permute them at random, which destroys the shapes of objects."""
    batch_size, channels, height, width = images.shape
    tile_height = height // GRID_SIZE
    tile_width = width // GRID_SIZE
    tiled_size = (tile_height * GRID_SIZE, tile_width * GRID_SIZE)
    tiles = _resize_images(images, tiled_size)
    tiles = tiles.reshape(batch_size, channels, GRID_SIZE, tile_height, GRID_SIZE, tile_width)
    tiles = tiles.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    permutations = to_device(torch.rand(batch_size, GRID_SIZE**2).argsort(1), images.device)
    tiles = tiles[torch.arange(batch_size, device=images.device)[:, None], permutations]
    shuffled = tiles.unflatten(1, (GRID_SIZE, GRID_SIZE)).permute(0, 3, 1, 4, 2, 5)
    return _resize_images(shuffled.reshape(batch_size, channels, *tiled_size), (height, width))


class Deyo(Objective):
    """Entropy of samples that rely on shape."""

    version = 2
    published = {"cifar": {"optimizer": "adam", "lr": 1e-3}, "imagenet": {"optimizer": "sgd", "lr": 2.5e-4}}
    has_per_sample_losses = True
    draws_at_random = True
    cost = 3
    entropy_margin: float | None = option(float, None, "Samples above this entropy (nats) are dropped.", low=0)
    plpd_threshold: float = option(
        float, 0.2, "DeYO keeps samples whose probability falls by more than this.", low=-1, high=1
    )

    def adapts(self, name: str, model: nn.Module) -> bool:
        return is_below_top_layers(name, model)

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        entropies = entropy(logits)
        with torch.no_grad():
            is_confident = entropies < get_or_default(self.entropy_margin, scale_max_entropy(0.5, logits))
            # The pseudo-label probability difference is the probability that the predicted class loses by shuffling.
            plpd = torch.zeros_like(entropies)
            confident_indices = is_confident.nonzero()[:, 0]
            if len(confident_indices):
                probabilities, labels = logits[confident_indices].softmax(1).max(1, keepdim=True)
                shuffled_probabilities = forward(shuffle_tiles(images[confident_indices])).softmax(1)
                plpd[confident_indices] = (probabilities - shuffled_probabilities.gather(1, labels))[:, 0]
            sample_weights = (scale_max_entropy(0.4, logits) - entropies).exp() + plpd.exp()
        return sample_weights * entropies, is_confident & (plpd > self.plpd_threshold)
