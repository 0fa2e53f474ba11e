"""Figures, drawn without pyplot so that they need no display and leave no global state."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # A dollar sign in a label is a dollar sign.
    "text.parse_math": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


def wrap(label: str, width: int = 36) -> str:
    # A legend skips labels that start with an underscore.
    return fill(f"\u200b{label}" if label.startswith("_") else label, width, max_lines=3)


def first_of(count: int, most: int) -> str:
    """For a caption."""
    return f" The first {most} of {count:,} are drawn." if count > most else ""


def render(name: str, caption: str, draw: Callable[[], Figure | None]) -> list[Picture]:
    """No picture if there is nothing to draw."""
    with matplotlib.rc_context(STYLE):
        if (figure := draw()) is None:
            return []
        # Settled once here. Each savefig would first draw the whole figure to find it.
        FigureCanvasAgg(figure)
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine("none")
        figure.savefig(png := BytesIO(), format="png", dpi=120)
        figure.savefig(pdf := BytesIO(), format="pdf", metadata={"CreationDate": None})
    return [Picture(name=name, caption=caption, png=png.getvalue(), pdf=pdf.getvalue())]
