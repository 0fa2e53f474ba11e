"""The commands `data build` and `data fetch`."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from paretotta.datasets.catalog import (
    BENCHMARKS,
    CLEAN,
    CORRUPTIONS,
    HELD_OUT_CORRUPTIONS,
    SEVERITIES,
    TEST_CORRUPTIONS,
)
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.system.memory import disable_memory_trimming

from .arguments import ClassFile, DataRoot, ImageSize, ImageSource, Seed, Verbose, open_image_source
from .terminal import create_progress_bar, print_message

app = typer.Typer(
    help="Download or generate corrupted data.\n\nExample: paretotta data fetch cifar10-c", no_args_is_help=True
)

Corruptions = Annotated[list[str] | None, Option("--corruption", help="Only this corruption; repeat for more.")]
Severities = Annotated[
    list[int] | None, Option("--severity", min=1, max=5, help="Only this severity; repeat for more.")
]


def _parse_corruptions(arguments: Sequence[str], choices: Sequence[str]) -> list[str]:
    """Return the distinct canonical names in `arguments`, each of which may be a comma-separated list."""
    names = [name for argument in arguments for name in argument.split(",")]
    return list(dict.fromkeys(resolve_name(name, choices, "corruption") for name in names))


@app.command()
def build(
    source: ImageSource,
    out: Annotated[Path, Option(help="New directory for the dataset.")],
    corruption: Corruptions = None,
    severity: Severities = None,
    samples: Annotated[int | None, Option(min=1, help="Use a class-balanced subset of this size.")] = None,
    parameters: Annotated[int | None, Option(help="32 or 224. Default: 224 from 128 pixels up.")] = None,
    frost_photos: Annotated[
        Path | None, Option(help="Directory of frost photos. Default: a procedural texture.")
    ] = None,
    image_size: ImageSize = None,
    classes: ClassFile = None,
    seed: Seed = 0,
    workers: Annotated[int | None, Option(min=1, help="Default: one a core.")] = None,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Corrupt clean images: the 15 test corruptions and the 4 held-out ones. The clean ones are kept too.

    Example: paretotta data build cifar100/test --out cifar100-generated
    """
    from paretotta.datasets.build import build_dataset
    from paretotta.datasets.subsets import select_balanced_subset

    if parameters not in (None, 32, 224):
        raise StudyError(f"--parameters must be 32 or 224, got {parameters}.")
    disable_memory_trimming()
    corruptions = _parse_corruptions(corruption or CORRUPTIONS, (*CORRUPTIONS, CLEAN))
    images, class_names = open_image_source(source, train=False, class_file=classes, image_size=image_size)
    if samples:
        images = select_balanced_subset(images, samples)
    image_count = len(images.labels)
    with create_progress_bar() as bar:
        task = bar.add_task("Corrupting images", total=image_count)
        build_dataset(
            images,
            class_names,
            out.expanduser().absolute(),
            corruptions=corruptions,
            severities=severity or SEVERITIES,
            scale=parameters,
            seed=seed,
            frost_photos=frost_photos,
            worker_count=workers,
            on_progress=lambda count: bar.advance(task, count),
        )
    corruption_count = len(set(corruptions) - {CLEAN})
    print(f"Generated {corruption_count} corruptions of {image_count:,} images. In a study, write: dataset: {out}")


@app.command()
def fetch(
    name: Annotated[str, Argument(help=", ".join(BENCHMARKS))],
    corruption: Corruptions = None,
    severity: Severities = None,
    held_out: Annotated[bool, Option("--held-out", help="Also the four corruptions that `search` selects on.")] = False,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Download an official benchmark, verify it and unpack it.

    Example: paretotta data fetch imagenet-c --corruption fog --severity 5 --data-root /data
    """
    from paretotta.datasets.benchmarks import fetch_benchmark, find_missing_data
    from paretotta.orchestrator.study.benchmark_directories import get_benchmark_directory

    name = resolve_name(name, BENCHMARKS, "benchmark")
    corruptions = _parse_corruptions(corruption or TEST_CORRUPTIONS, CORRUPTIONS)
    if held_out:
        corruptions += HELD_OUT_CORRUPTIONS
    directory = get_benchmark_directory(name)
    severities = sorted(set(severity or SEVERITIES))
    missing = find_missing_data(name, directory, list(dict.fromkeys(product(corruptions, severities))))
    if missing.archives:
        print_message(f"{name} needs {missing}.")
        with create_progress_bar() as bar:
            task = bar.add_task("Downloading (MB)", total=missing.archives[0].size / 1e6)

            def update_bar(downloaded_bytes: int, total_bytes: int) -> None:
                bar.update(task, completed=downloaded_bytes / 1e6, total=total_bytes / 1e6)

            fetch_benchmark(name, directory, corruptions, print_message, update_bar, severities)
    print(f"{name} is ready in {directory}")
