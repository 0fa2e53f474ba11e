"""The table that compares measured accuracies with the paper's."""

import re

import pytest
from stores import create_rows, create_store

from paretotta.datasets.catalog import TEST_CORRUPTIONS
from paretotta.orchestrator.report.tables.published import create_published_table

PAPER_SETTING = {"dataset": "imagenet-c", "model": "timm:resnet50_gn.a1h_in1k", "classes": 1000, "samples": 50_000}


def test_published_accuracies_are_listed_with_measured_ones(tmp_path):
    rows = [row for name in TEST_CORRUPTIONS for row in create_rows("source", [30], name, **PAPER_SETTING)]
    subset_setting = PAPER_SETTING | {"model": "net", "stream": '{"samples": 500}'}
    rows += create_rows("source", [30], "gaussian_noise", **subset_setting)
    full_panel, subset_panel = create_store(tmp_path, rows).panels

    full_table = create_published_table("table1", full_panel)
    assert [row[-1].text for row in full_table.rows[:6]] == ["30.0", "31.4", "-1.4", "", "28.9", ""]
    assert not full_table.warnings

    subset_table = create_published_table("table1", subset_panel)
    assert [(row[2].text, row[3].text, row[-1].text) for row in subset_table.rows[:3]] == [
        ("30.0", "", ""),
        ("22.1", "23.0", "31.4"),
        ("+7.9", "", ""),
    ]
    assert re.match("Not comparable.*model is net.*samples is 500.*not the paper's 15", subset_table.warnings[0])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"options": {"lr": 0.1}}, r"lr is 0.1, not 0.00025 \(tent\+paretosam\)"),
        ({"options": {"optimizer": "adam"}}, "optimizer is adam, not sgd"),
        ({"options": {"ng": 2, "steps": 2}}, "ng is 2, not 8.*steps is 2, not 1"),
        ({"samples": 40}, "a corruption has 40 images, not 50,000"),
        ({"dataset": "unofficial data"}, "dataset is unofficial data"),
    ],
)
def test_different_options_or_images_are_not_comparable(tmp_path, overrides, message):
    setting = PAPER_SETTING | overrides
    rows = [row for name in TEST_CORRUPTIONS for row in create_rows("tent+paretosam", [30], name, **setting)]
    (warning,) = create_published_table("table1", create_store(tmp_path, rows).panels[0]).warnings
    assert re.match(f"Not comparable with the paper: {message}", warning)
