"""Assigns a color, a line style and a marker to each method."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from paretotta.orchestrator.report.analysis.panels import Panel

# The colors are from Okabe and Ito's palette and Tol's, which color-blind readers can distinguish.
METHOD_COLORS = {
    "source": "#000000",
    "norm": "#888888",
    "tent": "#D55E00",
    "tent+pareto": "#0072B2",
    "tent+paretosam": "#56B4E9",
    "tent+sam": "#E69F00",
    "tent+matched": "#CC79A7",
    "sar": "#009E73",
    "sar+paretosam": "#332288",
    "eta": "#882255",
    "eata": "#999933",
}
EXTRA_COLORS = [
    "#AA4499",
    "#117733",
    "#8C564B",
    "#44AA99",
    "#CC6677",
    "#6699CC",
    "#DDCC77",
    "#661100",
    "#7B68EE",
    "#556B2F",
]
DASH_PATTERNS = [(), (4, 2), (1, 1), (5, 1, 1, 1), (8, 2), (1, 3), (3, 1, 1, 1, 1, 1), (2, 4)]
MARKERS = "os^Dv<>PX"


@dataclass(frozen=True, kw_only=True)
class SeriesStyle:
    """The Matplotlib properties of one data series."""

    color: str
    linestyle: tuple[int, tuple[int, ...]]  # The offset and the dash pattern.
    marker: str


class Palette:
    """The styles of all rows of `panels`.

    A method has the same color in every figure of a report, and in every report if it is in `METHOD_COLORS`. Its
    variants share that color, and differ in line style and marker.
    """

    def __init__(self, panels: Sequence[Panel]) -> None:
        self._labels_by_method: dict[str, list[str]] = defaultdict(list)
        for panel in panels:
            for row in panel.rows:
                if row.short_label not in self._labels_by_method[row.method]:
                    self._labels_by_method[row.method].append(row.short_label)
        unused_colors = [color for method, color in METHOD_COLORS.items() if method not in self._labels_by_method]
        available_colors = cycle(EXTRA_COLORS + unused_colors)
        self._colors = {
            method: METHOD_COLORS.get(method) or next(available_colors) for method in self._labels_by_method
        }

    def get_color(self, method: str) -> str:
        return self._colors[method]

    def get_style(self, method: str, short_label: str) -> SeriesStyle:
        """Return the style of the rows that have this `method` and `short_label`."""
        return self.get_variant_style(method, self._labels_by_method[method].index(short_label))

    def get_variant_style(self, method: str, variant_index: int) -> SeriesStyle:
        """Return the style of the series of `method` at `variant_index`."""
        return SeriesStyle(
            color=self.get_color(method),
            linestyle=(0, DASH_PATTERNS[variant_index % len(DASH_PATTERNS)]),
            marker=MARKERS[variant_index % len(MARKERS)],
        )
