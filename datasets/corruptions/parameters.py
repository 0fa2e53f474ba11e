"""The published parameters of each corruption in CIFAR-10-C and in ImageNet-C."""

from collections.abc import Sequence
from dataclasses import dataclass

# A scale is the side length, in pixels, of the images for which a set of parameters was published.
CIFAR_SCALE = 32
IMAGENET_SCALE = 224

ParameterRow = float | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class ParameterTable:
    """The arguments of one corruption function.

    Attributes:
        names: The function's keyword arguments.
        cifar: One row for each severity from 1 to 5. A row follows `names`, and is a scalar if there is one name.
        imagenet: The same for ImageNet-C.
    """

    names: tuple[str, ...]
    cifar: Sequence[ParameterRow]
    imagenet: Sequence[ParameterRow]


def get_parameters(name: str, severity: int, scale: int) -> dict[str, float]:
    """Return the keyword arguments of the corruption `name` for `severity` (1 to 5) and `scale` (32 or 224)."""
    table = _PARAMETER_TABLES[name]
    rows = {CIFAR_SCALE: table.cifar, IMAGENET_SCALE: table.imagenet}[scale]
    row = rows[severity - 1]
    values = row if isinstance(row, tuple) else (row,)
    return dict(zip(table.names, values, strict=True))


def _multiply_rows(factor: int, rows: list[tuple[float, float, float]]) -> list[ParameterRow]:
    return [tuple(factor * value for value in row) for row in rows]


# fmt: off
_PARAMETER_TABLES = {
    "gaussian_noise": ParameterTable(
        names=("sigma",),
        cifar=[.04, .06, .08, .09, .10],
        imagenet=[.08, .12, .18, .26, .38],
    ),
    "shot_noise": ParameterTable(
        names=("photon_count",),
        cifar=[500, 250, 100, 75, 50],
        imagenet=[60, 25, 12, 5, 3],
    ),
    "impulse_noise": ParameterTable(
        names=("probability",),
        cifar=[.01, .02, .03, .05, .07],
        imagenet=[.03, .06, .09, .17, .27],
    ),
    "speckle_noise": ParameterTable(
        names=("sigma",),
        cifar=[.06, .1, .12, .16, .2],
        imagenet=[.15, .2, .35, .45, .6],
    ),
    "defocus_blur": ParameterTable(
        names=("radius", "antialias_sigma"),
        cifar=[(.3, .4), (.4, .5), (.5, .6), (1, .2), (1.5, .1)],
        imagenet=[(3, .1), (4, .5), (6, .5), (8, .5), (10, .5)],
    ),
    "glass_blur": ParameterTable(
        names=("sigma", "max_offset", "iteration_count"),
        cifar=[(.05, 1, 1), (.25, 1, 1), (.4, 1, 1), (.25, 1, 2), (.4, 1, 2)],
        imagenet=[(.7, 1, 2), (.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    ),
    "motion_blur": ParameterTable(
        names=("radius", "sigma"),
        cifar=[(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        imagenet=[(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    ),
    "zoom_blur": ParameterTable(
        names=("zoom_count", "zoom_step"),
        cifar=[(7, .01), (12, .01), (16, .01), (21, .01), (26, .01)],
        imagenet=[(12, .01), (16, .01), (11, .02), (13, .02), (11, .03)],
    ),
    "gaussian_blur": ParameterTable(
        names=("sigma",),
        cifar=[.4, .6, .7, .8, 1],
        imagenet=[1, 2, 3, 4, 6],
    ),
    "snow": ParameterTable(
        names=("mean", "std", "zoom", "threshold", "blur_radius", "blur_sigma", "image_weight"),
        cifar=[(.1, .2, 1, .6, 8, 3, .95), (.1, .2, 1, .5, 10, 4, .9), (.15, .3, 1.75, .55, 10, 4, .9),
               (.25, .3, 2.25, .6, 12, 6, .85), (.3, .3, 1.25, .65, 14, 12, .8)],
        imagenet=[(.1, .3, 3, .5, 10, 4, .8), (.2, .3, 2, .5, 12, 4, .7), (.55, .3, 4, .9, 12, 8, .7),
                  (.55, .3, 4.5, .85, 12, 8, .65), (.55, .3, 2.5, .85, 12, 12, .55)],
    ),
    "frost": ParameterTable(
        names=("image_weight", "frost_weight", "photo_scale"),
        cifar=[(1, .2, .2), (1, .3, .2), (.9, .4, .2), (.85, .4, .2), (.75, .45, .2)],
        imagenet=[(1, .4, 1), (.8, .6, 1), (.7, .7, 1), (.65, .7, 1), (.6, .75, 1)],
    ),
    "fog": ParameterTable(
        names=("density", "decay"),
        cifar=[(.2, 3), (.5, 3), (.75, 2.5), (1, 2), (1.5, 1.75)],
        imagenet=[(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    ),
    "brightness": ParameterTable(
        names=("shift",),
        cifar=[.05, .1, .15, .2, .3],
        imagenet=[.1, .2, .3, .4, .5],
    ),
    "spatter": ParameterTable(
        names=("mean", "std", "sigma", "threshold", "strength", "is_mud"),
        cifar=[(.62, .1, .7, .7, .5, False), (.65, .1, .8, .7, .5, False), (.65, .3, 1, .69, .5, False),
               (.65, .1, .7, .69, .6, True), (.65, .1, .5, .68, .6, True)],
        imagenet=[(.65, .3, 4, .69, .6, False), (.65, .3, 3, .68, .6, False), (.65, .3, 2, .68, .5, False),
                  (.65, .3, 1, .65, 1.5, True), (.67, .4, 1, .65, 1.5, True)],
    ),
    "contrast": ParameterTable(
        names=("factor",),
        cifar=[.75, .5, .4, .3, .15],
        imagenet=[.4, .3, .2, .1, .05],
    ),
    "elastic_transform": ParameterTable(
        names=("alpha", "sigma", "max_affine_offset"),
        cifar=_multiply_rows(32, [(0, 0, .08), (.05, .2, .07), (.08, .06, .06), (.1, .04, .05), (.1, .03, .03)]),
        # The factor is intentionally 244 instead of 224, because ImageNet-C was generated with it.
        imagenet=_multiply_rows(244, [(2, .7, .1), (2, .08, .2), (.05, .01, .02), (.07, .01, .02), (.12, .01, .02)]),
    ),
    "pixelate": ParameterTable(
        names=("factor",),
        cifar=[.95, .9, .85, .75, .65],
        imagenet=[.6, .5, .4, .3, .25],
    ),
    "jpeg_compression": ParameterTable(
        names=("quality",),
        cifar=[80, 65, 58, 50, 40],
        imagenet=[25, 18, 15, 10, 7],
    ),
    "saturate": ParameterTable(
        names=("factor", "shift"),
        cifar=[(.3, 0), (.1, 0), (1.5, 0), (2, .1), (2.5, .2)],
        imagenet=[(.3, 0), (.1, 0), (2, 0), (5, .1), (20, .2)],
    ),
}
