"""The checkpoints of the demo's models. `python -m paretotta.orchestrator.models.digits` retrains them.

They are shipped, because training gives a different model on each processor type, and so a different demo to each user.
"""

from pathlib import Path

from paretotta.methods.registry.names import resolve_name

from .wide_resnet import Architecture, save_checkpoint

DIGITS_NORMS = ("group", "batch")


def get_digits_checkpoint_path(norm: str) -> Path:
    """Return the path of the shipped model whose normalization layers are `norm`, which is one of `DIGITS_NORMS`."""
    return Path(__file__).with_name(f"digits-{resolve_name(norm, DIGITS_NORMS, 'digits model')}.safetensors")


def train_digits_models() -> None:
    """Train each model of `DIGITS_NORMS`, and overwrite its shipped checkpoint."""
    from paretotta.datasets.digits import load_digit_images

    from .training import train_model

    for norm in DIGITS_NORMS:
        architecture = Architecture(depth=10, width=1, norm=norm, classes=10, image_size=32)
        model = train_model(load_digit_images(train=True), architecture, epochs=12, batch_size=32, lr=0.05, flip=False)
        save_checkpoint(model, get_digits_checkpoint_path(norm))


if __name__ == "__main__":
    train_digits_models()
