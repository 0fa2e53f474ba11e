"""The figures of the metric against each setting or option that varies."""

import pytest
from stores import create_rows, create_store

from paretotta.orchestrator.report.figures.curves import render_curve_figures
from paretotta.orchestrator.report.figures.palette import Palette


@pytest.mark.slow
def test_each_varying_setting_and_option_has_figure(tmp_path):
    rows = []
    for severity in (1, 5):
        rows += create_rows("source", [1, 2], severity=severity)
        for step_count in (1, 2):
            rows += create_rows("tent", [3, 4], options={"steps": step_count}, severity=severity)
    panels = create_store(tmp_path, rows).panels
    figures = render_curve_figures(panels, Palette(panels))
    assert [figure.name for figure in figures] == ["accuracy-by-severity", "accuracy-by-steps"]
