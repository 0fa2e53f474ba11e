"""Synthetic datasets and studies, and a runner of the CLI, for the benchmarks that run whole commands."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import yaml
from PIL import Image

CLI_PATH = str(Path(sys.executable).with_name("paretotta"))
CORRUPTIONS = ["gaussian_noise", "fog", "contrast"]


def run_cli(*arguments: object) -> None:
    """Run `paretotta` with `arguments` and without output, raising an exception if it fails."""
    subprocess.run([CLI_PATH, *map(str, arguments)], check=True, capture_output=True)


def start_sweep(study_path: Path, output_directory: Path) -> psutil.Popen:
    """Start `paretotta run` without output, and return the driver process."""
    command = [CLI_PATH, "run", study_path, "--out", output_directory]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def write_images(directory: Path, image_count: int, side: int, suffix: str = "png", class_count: int = 10) -> Path:
    """Write class directories of smooth, slightly noisy images, which compress about as well as photos."""
    rng = np.random.default_rng(0)
    for index in range(image_count):
        smooth_image = Image.fromarray(rng.integers(30, 226, (14, 14, 3), dtype=np.uint8)).resize((side, side))
        pixels = np.clip(smooth_image + rng.normal(0, 8, (side, side, 3)), 0, 255).astype(np.uint8)
        class_directory = directory / f"class{index % class_count:03}"
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(class_directory / f"{index}.{suffix}", quality=85)
    return directory


def write_study(directory: Path, *, image_count: int, side: int, **study_keys: Any) -> Path:
    """Write a study of random images and an untrained GroupNorm WRN-10-1, whose values do not affect the cost."""
    from paretotta.orchestrator.models.wide_resnet import Architecture, WideResNet, save_checkpoint

    data_directory = directory / "data"
    data_directory.mkdir(parents=True)
    np.save(data_directory / "labels.npy", np.arange(image_count) % 100)
    for name in CORRUPTIONS:
        np.save(data_directory / f"{name}.npy", np.random.randint(0, 256, (5 * image_count, side, side, 3), np.uint8))
    architecture = Architecture(depth=10, width=1, norm="group", classes=min(image_count, 100), image_size=side)
    save_checkpoint(WideResNet(architecture), directory / "model.safetensors")
    study_path = directory / "study.yaml"
    study_path.write_text(yaml.safe_dump({"dataset": "data", "model": "model.safetensors"} | study_keys))
    return study_path


def write_tiny_study(directory: Path, trial_count: int) -> Path:
    """Write a study whose trials are one step on eight 8-pixel images, so that nearly all their time is overhead."""
    seeds = list(range(trial_count // 2))
    return write_study(directory, image_count=8, side=8, method=["tent", "tent+pareto"], corruption="fog", seed=seeds)
