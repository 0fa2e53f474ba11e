"""Draw the README's figure, which compares the mean gradient with the Pareto direction.

Usage: python docs/images/pareto.py
"""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from torch import Tensor

from paretotta.methods import min_norm_weights

GRAY = "#777777"
ORANGE = "#D55E00"
BLUE = "#0072B2"


def draw_vector(
    axes: Axes, vector: Tensor, label: str, *, color: str, label_offset: tuple[float, float], alignment: str
) -> None:
    """Draw an arrow from the origin to `vector`, with `label` at `label_offset` from its tip."""
    arrow_style = {"arrowstyle": "-|>", "color": color, "lw": 2, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", xy=vector, xytext=(0, 0), arrowprops=arrow_style)
    x, y = vector + torch.tensor(label_offset)
    axes.text(x, y, label, color=color, ha=alignment)


def main() -> None:
    gradients = torch.tensor([[3.4, 0.35], [-1.1, 0.9]])
    mean = gradients.mean(0)
    pareto = min_norm_weights(gradients @ gradients.T) @ gradients

    figure, axes = plt.subplots(figsize=(6.4, 1.9), layout="constrained")
    axes.plot(gradients[:, 0], gradients[:, 1], color="#bbbbbb", linestyle=":")
    draw_vector(axes, gradients[0], "Sample 1's\ngradient", color=GRAY, label_offset=(0.08, -0.12), alignment="left")
    draw_vector(axes, gradients[1], "Sample 2's\ngradient", color=GRAY, label_offset=(-0.08, -0.12), alignment="right")
    draw_vector(
        axes, mean, "The mean (TENT)\nraises sample 2's loss", color=ORANGE, label_offset=(0.0, 0.1), alignment="left"
    )
    draw_vector(axes, pareto, "Pareto\nlowers both", color=BLUE, label_offset=(0.05, 0.15), alignment="center")
    axes.set(xlim=(-2.1, 4.4), ylim=(-0.1, 1.5), aspect="equal")
    axes.axis("off")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
