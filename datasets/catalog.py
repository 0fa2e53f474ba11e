"""The corruption names and download locations of the benchmarks of Hendrycks and Dietterich (2019)."""

from dataclasses import dataclass

NOISE_CORRUPTIONS = ("gaussian_noise", "shot_noise", "impulse_noise")
BLUR_CORRUPTIONS = ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur")
WEATHER_CORRUPTIONS = ("snow", "frost", "fog", "brightness")
DIGITAL_CORRUPTIONS = ("contrast", "elastic_transform", "pixelate", "jpeg_compression")
TEST_CORRUPTIONS = NOISE_CORRUPTIONS + BLUR_CORRUPTIONS + WEATHER_CORRUPTIONS + DIGITAL_CORRUPTIONS
HELD_OUT_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
# A corruption's index in this tuple seeds its random draws in `build_dataset`, so the order is fixed.
CORRUPTIONS = TEST_CORRUPTIONS + HELD_OUT_CORRUPTIONS
SEVERITIES = (1, 2, 3, 4, 5)
# The corruption name of a dataset that is a single set of images. Its severity is 0.
NATURAL = "natural"
# The corruption name of the uncorrupted images. Its severity is 0.
CLEAN = "clean"
# The name of the dataset that is built from scikit-learn's digits on first use.
DIGITS_DATASET = "digits-c"


@dataclass(frozen=True, kw_only=True)
class Archive:
    """A downloadable file.

    Attributes:
        url: Download URL.
        size: File size in bytes.
        md5: Expected MD5 digest, in hexadecimal.
        corruptions: Names of the corruptions that the file contains.
    """

    url: str
    size: int
    md5: str
    corruptions: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """An official benchmark.

    Attributes:
        directory_name: Default directory name under the data root.
        class_count: Number of classes.
        image_count: Number of images for each corruption and severity.
        image_size: Height and width of the images, in pixels.
        archives: The files that make up the benchmark.
    """

    directory_name: str
    class_count: int
    image_count: int
    image_size: int
    archives: tuple[Archive, ...]

    @property
    def has_image_files(self) -> bool:
        """True if the benchmark is distributed as image files. The 32-pixel benchmarks are NumPy arrays."""
        return self.image_size > 32


_CIFAR10_C_URL = "https://zenodo.org/records/2535967/files"
_CIFAR100_C_URL = "https://zenodo.org/records/3555552/files"
_IMAGENET_C_URL = "https://zenodo.org/records/2235448/files"

BENCHMARKS = {
    "cifar10-c": Benchmark(
        directory_name="CIFAR-10-C",
        class_count=10,
        image_count=10_000,
        image_size=32,
        archives=(
            Archive(
                url=f"{_CIFAR10_C_URL}/CIFAR-10-C.tar",
                size=2_918_471_680,
                md5="56bf5dcef84df0e2308c6dcbcbbd8499",
                corruptions=CORRUPTIONS,
            ),
        ),
    ),
    "cifar100-c": Benchmark(
        directory_name="CIFAR-100-C",
        class_count=100,
        image_count=10_000,
        image_size=32,
        archives=(
            Archive(
                url=f"{_CIFAR100_C_URL}/CIFAR-100-C.tar",
                size=2_918_473_216,
                md5="11f0ed0f1191edbf9fa23466ae6021d3",
                corruptions=CORRUPTIONS,
            ),
        ),
    ),
    "imagenet-c": Benchmark(
        directory_name="ImageNet-C",
        class_count=1000,
        image_count=50_000,
        image_size=224,
        archives=(
            Archive(
                url=f"{_IMAGENET_C_URL}/noise.tar",
                size=22_565_673_785,
                md5="e80562d7f6c3f8834afb1ecf27252745",
                corruptions=NOISE_CORRUPTIONS,
            ),
            Archive(
                url=f"{_IMAGENET_C_URL}/blur.tar",
                size=7_112_704_951,
                md5="2d8e81fdd8e07fef67b9334fa635e45c",
                corruptions=BLUR_CORRUPTIONS,
            ),
            Archive(
                url=f"{_IMAGENET_C_URL}/weather.tar",
                size=12_797_438_995,
                md5="33ffea4db4d93fe4a428c40a6ce0c25d",
                corruptions=WEATHER_CORRUPTIONS,
            ),
            Archive(
                url=f"{_IMAGENET_C_URL}/digital.tar",
                size=7_757_510_705,
                md5="89157860d7b10d5797849337ca2e5c03",
                corruptions=DIGITAL_CORRUPTIONS,
            ),
            Archive(
                url=f"{_IMAGENET_C_URL}/extra.tar",
                size=15_789_490_144,
                md5="d492dfba5fc162d8ec2c3cd8ee672984",
                corruptions=HELD_OUT_CORRUPTIONS,
            ),
        ),
    ),
}
# The CIFAR benchmarks store only integer labels. These are the class names in label order (Krizhevsky, 2009).
CLASS_NAMES = {
    "cifar10-c": "airplane automobile bird cat deer dog frog horse ship truck",
    "cifar100-c": """
        apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
        castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
        elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard
        lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear
        pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark
        shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
        television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
    """,
}
