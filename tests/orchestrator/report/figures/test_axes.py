"""The scales and ticks that several figures share."""

from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure

from paretotta.orchestrator.report.figures.axes import configure_scale


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_tick_labels_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    values = [float(f"{value:.3g}") for value in 10 ** rng.uniform(-5, -4 + seed % 3, 3 + 3 * seed)]
    figure = Figure((3.2, 3))
    axes = figure.subplots()
    axes.plot(values, values)
    configure_scale(axes, "x", values)
    figure.draw_without_rendering()
    boxes = sorted((label.get_window_extent() for label in axes.get_xticklabels()), key=lambda box: box.x0)
    assert len(boxes) > 1
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
