"""The command `train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.system.memory import disable_memory_trimming

from .arguments import ClassFile, DataRoot, ImageSize, ImageSource, Seed, Verbose, open_image_source
from .terminal import create_progress_bar, print_message


def train(
    source: ImageSource,
    out: Annotated[Path, Option(help="New checkpoint file, such as model.safetensors.")],
    depth: Annotated[int, Option(help="6n + 4 layers.")] = 16,
    width: Annotated[int, Option(min=1, help="Widening factor.")] = 2,
    norm: Annotated[str, Option(help="batch, group or layer.")] = "batch",
    epochs: Annotated[int, Option(min=1)] = 30,
    batch_size: Annotated[int, Option(min=2)] = 128,
    lr: Annotated[float, Option(min=1e-9, help="Peak learning rate.")] = 0.1,
    flip: Annotated[bool, Option(help="Mirror images at random.")] = True,
    test: Annotated[str | None, Option(help="Clean test images, to print the accuracy.")] = None,
    image_size: ImageSize = None,
    classes: ClassFile = None,
    seed: Seed = 0,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Train a source WideResNet, on a GPU if there is one.

    Example: paretotta train cifar100/train --out wrn.safetensors --depth 10 --norm group
    """
    from tempfile import TemporaryFile

    import numpy as np

    from paretotta.datasets.clean import open_clean_images
    from paretotta.orchestrator.models import training
    from paretotta.orchestrator.models.wide_resnet import NORMS, Architecture, save_checkpoint

    out = out.expanduser()
    if out.exists():
        raise StudyError(f"{out} already exists. Choose another name.")
    disable_memory_trimming()
    norm = resolve_name(norm, NORMS, "norm")
    images, class_names = open_image_source(source, train=True, class_file=classes, image_size=image_size)
    test_images = None
    if test:
        test_images, _ = open_clean_images(
            test, train=False, classes=class_names, image_size=image_size, on_message=print_message
        )
    # An unwritable directory must raise before the training, which can take hours.
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()
    side = images.read(np.array([0])).shape[1]
    architecture = Architecture(depth=depth, width=width, norm=norm, classes=len(class_names), image_size=side)
    with create_progress_bar() as bar:
        task = bar.add_task("Training", total=epochs * len(images.labels))
        model = training.train_model(
            images,
            architecture,
            epochs=epochs,
            batch_size=batch_size,
            lr=lr,
            flip=flip,
            seed=seed,
            on_progress=lambda count, loss: bar.update(task, advance=count, description=f"Training, loss {loss:.2f}"),
        )
    save_checkpoint(model, out)
    print(f"Saved. In a study, write: model: {out}")
    if test_images:
        print(f"Accuracy on {test}: {training.evaluate_accuracy(model, test_images):.2f}%")
