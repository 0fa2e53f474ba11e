"""Renders figures as PNG and PDF. It avoids pyplot, so it needs no display and leaves no global state."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

PNG_DPI = 120
RC_PARAMS: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # A dollar sign in a user's label must not start math mode.
    "text.parse_math": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True, kw_only=True)
class FigureSpec:
    """A figure that has not been drawn yet.

    Attributes:
        name: The stem of its file names.
        caption: The text below it.
        draw: Creates the figure, or returns None if there is no data for it. It is called under `RC_PARAMS`.
    """

    name: str
    caption: str
    draw: Callable[[], Figure | None]


@dataclass(frozen=True, kw_only=True)
class RenderedFigure:
    """The `name` and `caption` of a `FigureSpec`, with the contents of its files."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


def render_figures(specs: Iterable[FigureSpec]) -> list[RenderedFigure]:
    """Draw and encode each of `specs` that has data."""
    rendered_figures = []
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        # A user's label may have characters that the font does not have.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for spec in specs:
            figure = spec.draw()
            if figure is not None:
                rendered_figures.append(_encode_figure(figure, spec))
    return rendered_figures


def _encode_figure(figure: Figure, spec: FigureSpec) -> RenderedFigure:
    # The layout is computed once, because each `savefig` would otherwise draw the whole figure first to compute it.
    FigureCanvasAgg(figure)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine("none")
    png = BytesIO()
    figure.savefig(png, format="png", dpi=PNG_DPI)
    pdf = BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(name=spec.name, caption=spec.caption, png=png.getvalue(), pdf=pdf.getvalue())


def format_truncation_note(total_count: int, max_count: int) -> str:
    """Return the sentence to append to a caption if only `max_count` of `total_count` items are drawn."""
    return f" The first {max_count} of {total_count:,} are drawn." if total_count > max_count else ""
