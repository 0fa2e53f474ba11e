"""Assembles the tables, sentences and figures of a report."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from paretotta.orchestrator.results.labels import select_distinguishing_parts

from .analysis.searches import SearchRecord, read_searches
from .figures.curves import render_curve_figures
from .figures.outcomes import render_outcome_figures
from .figures.palette import Palette
from .figures.panel import render_panel_figures
from .figures.rendering import RenderedFigure
from .figures.search import render_search_figures
from .findings import list_caveats, list_findings
from .results import MAX_SETTINGS_WITH_ALL_FIGURES, Results
from .tables.details import create_cost_table, create_diagnostics_table
from .tables.differences import create_differences_table
from .tables.main import create_main_table, create_options_table
from .tables.outcomes import create_all_metrics_table, create_per_class_table
from .tables.overview import create_overview_table
from .tables.published import create_published_table
from .tables.search import create_search_table
from .tables.table import Table

# Later settings get no figures of their own.
MAX_SETTINGS_WITH_FIGURES = 8
MAX_SLUG_LENGTH = 80


@dataclass(frozen=True, kw_only=True)
class Section:
    """The part of a report that shows one setting.

    Attributes:
        title: The description of the setting.
        slug: The suffix of the section's file names and LaTeX labels. It is empty if there is only one section.
        findings: The sentences that open the section.
        main_table: The metric by method and corruption.
        options_table: The options in which the methods differ, if `main` does not show them all.
        paper_tables: The tables that are exported for a paper, by name. They include `main` and `options`.
        detail_tables: The tables that only the HTML page shows.
        figures: The section's figures.
    """

    title: str
    slug: str
    findings: list[str]
    main_table: Table
    options_table: Table | None
    paper_tables: dict[str, Table]
    detail_tables: list[Table]
    figures: list[RenderedFigure]

    def qualify_name(self, name: str) -> str:
        """Make the `name` of one of the section's tables or figures unique within the report."""
        return f"{name}_{self.slug}" if self.slug else name


@dataclass(frozen=True, kw_only=True)
class Report:
    """The contents of a report, in no particular output format.

    Attributes:
        overview: The averages of all settings, or None if there are fewer than two.
        curve_figures: The metric against each setting or option that varies.
        sections: A section for each setting.
        caveats: What limits the interpretation of the results.
        warnings: The warnings that the runs recorded.
    """

    overview: Table | None
    curve_figures: list[RenderedFigure]
    sections: list[Section]
    caveats: list[str]
    warnings: list[str]


def build_report(results: Results) -> Report:
    """Compute every table and render every figure of `results`."""
    panels = results.panels
    palette = Palette(panels)
    setting_parts = select_distinguishing_parts([panel.setting for panel in panels])
    slugs = _create_unique_slugs([" ".join(parts.values()) for parts in setting_parts])
    return Report(
        sections=[_build_section(results, index, slug, palette) for index, slug in enumerate(slugs)],
        curve_figures=render_curve_figures(panels, palette),
        overview=create_overview_table(panels, results.comparisons) if len(panels) > 1 else None,
        caveats=list_caveats(results) + _list_omitted_figure_caveats(len(panels)),
        warnings=results.warnings,
    )


def _create_unique_slugs(texts: Sequence[str]) -> list[str]:
    """Convert `texts` to distinct names that are valid on every file system and in a LaTeX label."""
    counts: Counter[str] = Counter()
    slugs = []
    for text in texts:
        slug = "-".join(re.findall("[a-z0-9]+", text.lower()))[:MAX_SLUG_LENGTH]
        counts[slug] += 1
        slugs.append(slug if counts[slug] == 1 else f"{slug}.{counts[slug]}")
    return slugs


def _build_section(results: Results, panel_index: int, slug: str, palette: Palette) -> Section:
    panel = results.panels[panel_index]
    comparisons = results.comparisons[panel_index]
    per_image = results.per_image[panel_index]
    searches = read_searches(results.studies, panel)
    main_table = create_main_table(panel, comparisons)
    options_table = create_options_table(panel)
    paper_tables = {
        panel.metric.slug: main_table,
        "options": options_table,
        "published": create_published_table(results.get_study_value("paper"), panel),
        f"{panel.metric.slug}-differences": create_differences_table(panel, comparisons),
        "all-metrics": create_all_metrics_table(panel, per_image),
        "accuracy-by-class": create_per_class_table(panel, per_image, results.class_names[panel_index]),
    }
    for name, search in zip(_create_unique_slugs(["search"] * len(searches)), searches, strict=True):
        paper_tables[name] = create_search_table(search, panel.title)
    return Section(
        title=panel.title,
        slug=slug,
        findings=list_findings(panel, comparisons),
        main_table=main_table,
        options_table=options_table,
        paper_tables={name: table for name, table in paper_tables.items() if table is not None},
        detail_tables=[] if panel.finished_cells.empty else [create_diagnostics_table(panel), create_cost_table(panel)],
        figures=_render_section_figures(results, panel_index, searches, palette),
    )


def _render_section_figures(
    results: Results, panel_index: int, searches: Sequence[SearchRecord], palette: Palette
) -> list[RenderedFigure]:
    if panel_index >= MAX_SETTINGS_WITH_FIGURES:
        return []
    panel = results.panels[panel_index]
    figures = render_panel_figures(panel, results.comparisons[panel_index], results.study_stores, palette)
    if len(results.panels) <= MAX_SETTINGS_WITH_ALL_FIGURES:
        class_names = results.class_names[panel_index]
        figures += render_outcome_figures(panel, results.per_image[panel_index], class_names, palette)
    if searches:
        figures += render_search_figures(searches[0].candidates, palette)
    return figures


def _list_omitted_figure_caveats(setting_count: int) -> list[str]:
    remedy = "Choose fewer settings with `paretotta report --where`"
    if setting_count > MAX_SETTINGS_WITH_FIGURES:
        limit = f"Only the first {MAX_SETTINGS_WITH_FIGURES} settings have figures."
        return [f"{limit} {remedy} for all of a setting's figures."]
    if setting_count > MAX_SETTINGS_WITH_ALL_FIGURES:
        return [f"{remedy} for figures of calibration, classes, forgetting and cost."]
    return []
