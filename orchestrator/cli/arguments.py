"""The arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from .terminal import enable_verbose_logging, print_message

if TYPE_CHECKING:
    from paretotta.datasets.images import Images


def _set_data_root(directory: Path | None) -> None:
    if directory:
        os.environ["PARETOTTA_DATA"] = str(directory)


def _set_verbose(context: Context, is_verbose: bool) -> None:
    if is_verbose:
        context.with_resource(enable_verbose_logging())


DataRoot = Annotated[
    Path | None, Option(help="Directory of the benchmarks (or set PARETOTTA_DATA).", callback=_set_data_root)
]
Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Log each decision, retry and fallback to stderr.", callback=_set_verbose)
]
ImageSource = Annotated[str, Argument(help="A directory of CLASS/image files, or torchvision:NAME.")]
ClassFile = Annotated[Path | None, Option(help="Text file with the classes in label order, one a line.")]
ImageSize = Annotated[int | None, Option(min=8, help="Resize and centre-crop to this many pixels.")]
Seed = Annotated[int, Option(min=0, help="Seed of all random draws.")]


def open_image_source(
    source: str, *, train: bool, class_file: Path | None, image_size: int | None
) -> tuple[Images, tuple[str, ...]]:
    """Return the clean images that a command's SOURCE argument names, and their class names."""
    from paretotta.datasets.classes import read_class_file
    from paretotta.datasets.clean import open_clean_images

    class_names = read_class_file(class_file) if class_file else None
    return open_clean_images(source, train=train, classes=class_names, image_size=image_size, on_message=print_message)
