"""Record tests/data/corruptions.npz from the original generator.

Usage: python tests/peers/record_corruptions.py CLONE_OF_HENDRYCKS_ROBUSTNESS

The original generator receives the random numbers that paretotta draws, so the outputs are comparable pixel by pixel.
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import skimage.filters
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from pinned_corruptions import FROST_PHOTOS, corrupt_test_image, create_severity_rng, create_test_image, sample_values
from trace_networks import DATA_DIRECTORY

from paretotta.datasets.catalog import CORRUPTIONS, SEVERITIES
from paretotta.datasets.corruptions.parameters import get_parameters

SCRIPTS_BY_SIDE = {32: "make_cifar_c.py", 224: "make_imagenet_c.py"}


def apply_legacy_gaussian(image, sigma, multichannel=False, **kwargs):
    """Call `skimage.filters.gaussian` with the argument `multichannel`, which scikit-image has replaced."""
    return skimage.filters.gaussian(image, sigma, channel_axis=-1 if multichannel else None, **kwargs)


def load_original_functions(script_path):
    """Execute the function definitions of a generator script, but not its end, which would build the whole dataset."""
    source = script_path.read_text()
    namespace = {"np": np}
    exec(source[source.index("import skimage") : source.index("End Distortions")], namespace)
    namespace["gaussian"] = apply_legacy_gaussian
    return namespace


class ReplayGenerator:
    """A replacement for NumPy's global generator that returns paretotta's draws in the original generator's order."""

    def __init__(self, name, severity, side):
        self._rng = create_severity_rng(severity)
        self._parameters = get_parameters(name, severity, side)
        self._side = side
        self.normal = self._rng.normal
        self.poisson = self._rng.poisson
        self.uniform = self._rng.uniform
        # These corruptions draw in a different order or shape than the original does.
        reordered_draws = {
            "glass_blur": self._generate_glass_draws,
            "elastic_transform": self._generate_elastic_draws,
            "frost": self._generate_frost_draws,
        }
        if name in reordered_draws:
            self.uniform = partial(self._get_next_draw, reordered_draws[name]())
            self.randint = self.uniform
        if name == "impulse_noise":
            self.random = partial(self._get_next_draw, self._generate_impulse_draws())

    def _get_next_draw(self, draws, *bounds, size=None):
        draw = next(draws)
        # A callable receives the original generator's bounds, so that the comparison also covers them.
        return draw(*bounds) if callable(draw) else draw

    def _generate_glass_draws(self):
        max_offset = self._parameters["max_offset"]
        pixel_count = (self._side - 2 * max_offset) ** 2
        for _ in range(self._parameters["iteration_count"]):
            row_offsets, column_offsets = self._rng.integers(-max_offset, max_offset, (2, pixel_count))
            yield from zip(column_offsets, row_offsets, strict=True)

    def _generate_elastic_draws(self):
        yield lambda low, high: self._rng.uniform(low, high, (3, 2))
        yield from np.moveaxis(self._rng.uniform(-1, 1, (self._side, self._side, 2)), 2, 0)

    def _generate_frost_draws(self):
        yield lambda photo_count: self._rng.integers(photo_count)
        for _ in ("top", "left"):
            # paretotta's upper bound is inclusive, so its crop may touch the photo's edge.
            yield lambda low, high: self._rng.integers(low, high + 1)

    def _generate_impulse_draws(self):
        uniform_draws = self._rng.random((self._side, self._side, 3))
        yield uniform_draws
        yield uniform_draws / self._parameters["probability"]


def read_frost_photo(path):
    """Replace `cv2.imread`: return the test photo with the number at the end of `path`, in BGR order."""
    photo_number = int(Path(path).stem[-1])
    return FROST_PHOTOS[photo_number - 1][..., ::-1].copy()


def run_original_corruption(functions, name, severity, side):
    image = Image.fromarray(create_test_image(side))
    generator = ReplayGenerator(name, severity, side)
    random_functions = {
        key: getattr(generator, key) for key in ("normal", "poisson", "uniform", "randint") if hasattr(generator, key)
    }
    with (
        patch.multiple(np.random, default_rng=lambda seed: generator, **random_functions),
        patch.multiple(np, create=True, float_=np.float64, fromstring=np.frombuffer),
        patch("cv2.imread", read_frost_photo),
    ):
        return np.uint8(functions[name](image, severity))


def main():
    recordings = {}
    for side, script_name in SCRIPTS_BY_SIDE.items():
        functions = load_original_functions(Path(sys.argv[1], "ImageNet-C/create_c", script_name))
        for name in CORRUPTIONS:
            expected = np.stack([run_original_corruption(functions, name, severity, side) for severity in SEVERITIES])
            actual = np.stack([corrupt_test_image(name, severity, side) for severity in SEVERITIES])
            errors = np.abs(actual - expected.astype(int))
            print(f"{side:4} {name:18} maximum error {errors.max():3}; above one gray level: {(errors > 1).mean():.3%}")
            recordings[f"{side}/{name}"] = np.stack([sample_values(image) for image in expected])
    np.savez_compressed(DATA_DIRECTORY / "corruptions.npz", **recordings)


if __name__ == "__main__":
    main()
