"""A 3×3 convolution by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications (Lavin and Gray, 2016).

It consists only of matrix products, so autograd differentiates it with the same transformed weights.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

INPUT_TILE_SIZE = 6
OUTPUT_TILE_SIZE = 4
_INPUT_TRANSFORM = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_WEIGHT_TRANSFORM_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT_TRANSFORM = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


class _AxisTransforms(NamedTuple):
    """The matrices that map one image axis to padded, transformed tiles, and transformed tiles back to that axis."""

    to_tiles: Tensor
    from_tiles: Tensor


def _create_matrix(rows: list[list[int]]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float32, device="cpu")


def count_tiles(length: int) -> int:
    """Return the number of tiles that cover an image axis of `length` pixels."""
    return (length + OUTPUT_TILE_SIZE - 1) // OUTPUT_TILE_SIZE


def transform_weight(weight: Tensor) -> Tensor:
    """Transform a weight of shape (out_channels, in_channels, 3, 3) to shape (36, in_channels, out_channels)."""
    axis_transform = _create_matrix(_WEIGHT_TRANSFORM_TIMES_24)
    transform = torch.kron(axis_transform, axis_transform) / 24**2
    transformed = transform @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    return transformed.view(INPUT_TILE_SIZE**2, weight.shape[1], weight.shape[0])


@lru_cache(32)
def _get_axis_transforms(length: int) -> _AxisTransforms:
    tile_count = count_tiles(length)
    tiled_length = OUTPUT_TILE_SIZE * tile_count
    to_tiles = torch.zeros(INPUT_TILE_SIZE, tile_count, tiled_length + 2, dtype=torch.float32, device="cpu")
    from_tiles = to_tiles.new_zeros(tiled_length, INPUT_TILE_SIZE, tile_count)
    for tile_index, start in enumerate(range(0, tiled_length, OUTPUT_TILE_SIZE)):
        to_tiles[:, tile_index, start : start + INPUT_TILE_SIZE] = _create_matrix(_INPUT_TRANSFORM)
        from_tiles[start : start + OUTPUT_TILE_SIZE, :, tile_index] = _create_matrix(_OUTPUT_TRANSFORM)
    return _AxisTransforms(
        to_tiles=to_tiles[:, :, 1 : length + 1].flatten(0, 1).contiguous(),
        from_tiles=from_tiles[:length].flatten(1),
    )


def _multiply_each(matrix: Tensor, stack: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


def convolve(inputs: Tensor, transformed_weight: Tensor) -> Tensor:
    """Convolve with stride 1 and padding 1.

    Args:
        inputs: A channels-last tensor of shape (batch_size, in_channels, height, width).
        transformed_weight: The result of `transform_weight`.

    Returns:
        A channels-last tensor of shape (batch_size, out_channels, height, width).
    """
    batch_size, in_channels, height, width = inputs.shape
    out_channels = transformed_weight.shape[2]
    row_count = count_tiles(height)
    column_count = count_tiles(width)
    row_transforms = _get_axis_transforms(height)
    column_transforms = _get_axis_transforms(width)
    tile_size = INPUT_TILE_SIZE

    tiles = _multiply_each(row_transforms.to_tiles, inputs.permute(0, 2, 3, 1).reshape(batch_size, height, -1))
    tiles = _multiply_each(column_transforms.to_tiles, tiles.view(-1, width, in_channels))
    tiles = tiles.view(batch_size, tile_size, row_count, tile_size, column_count, in_channels)

    products = torch.bmm(tiles.permute(1, 3, 0, 2, 4, 5).reshape(tile_size**2, -1, in_channels), transformed_weight)

    tiles = products.view(tile_size, tile_size, batch_size, row_count, column_count, out_channels)
    tiles = tiles.permute(2, 0, 3, 1, 4, 5).reshape(-1, tile_size * column_count, out_channels)
    outputs = _multiply_each(column_transforms.from_tiles, tiles)
    outputs = _multiply_each(row_transforms.from_tiles, outputs.view(batch_size, tile_size * row_count, -1))
    return outputs.view(batch_size, height, width, out_channels).permute(0, 3, 1, 2)
