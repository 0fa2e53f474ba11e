"""Create the tutorial's inputs: a model file, a trained checkpoint and class directories of test images.

Usage: python examples/tutorial/make_inputs.py OUTPUT_DIRECTORY

The images are scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998). This script does not use paretotta.
"""

import shutil
import sys
from pathlib import Path

import torch
from model import small_net
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.utils import save_image

MEAN = 0.5
STD = 0.15
EPOCH_COUNT = 8
BATCH_SIZE = 32


def load_images_and_labels() -> tuple[Tensor, Tensor]:
    """Return images of shape (image_count, 3, 32, 32) with values in [0, 1], and labels of shape (image_count,)."""
    digits = load_digits()
    gray = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, 32, mode="bilinear")
    # Values from 0.35 to 0.65 keep corruptions that brighten or darken from saturating.
    gray = 0.35 + 0.3 * gray
    # Rounding to 8 bits makes the printed accuracy equal to the accuracy on the saved files.
    gray = (gray * 255).round() / 255
    return gray.repeat(1, 3, 1, 1), torch.tensor(digits.target)


def save_images(images: Tensor, labels: Tensor, indices: Tensor, directory: Path) -> None:
    """Save the images at `indices` as LABEL/INDEX.png in `directory`."""
    for index in indices.tolist():
        class_directory = directory / str(labels[index].item())
        class_directory.mkdir(parents=True, exist_ok=True)
        save_image(images[index], class_directory / f"{index}.png")


def train_model(normalized_images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = small_net(10)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(EPOCH_COUNT):
        for batch_indices in torch.randperm(len(labels)).split(BATCH_SIZE):
            optimizer.zero_grad()
            F.cross_entropy(model(normalized_images[batch_indices]), labels[batch_indices]).backward()
            optimizer.step()
    return model


def main() -> None:
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("model.py"), output_directory)

    images, labels = load_images_and_labels()
    is_test = torch.arange(len(images)) % 3 == 0
    save_images(images, labels, torch.where(is_test)[0], output_directory / "images")

    normalized_images = (images - MEAN) / STD
    model = train_model(normalized_images[~is_test], labels[~is_test])
    torch.save({"epoch": EPOCH_COUNT, "state_dict": model.state_dict()}, output_directory / "best.pth")

    with torch.no_grad():
        is_correct = model(normalized_images[is_test]).argmax(1) == labels[is_test]
    print(f"The checkpoint's accuracy on the test images is {is_correct.float().mean():.1%}.")


if __name__ == "__main__":
    main()
