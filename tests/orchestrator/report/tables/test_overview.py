"""The layout and notes of the table of all settings."""

import pytest
from stores import create_rows, create_store

from paretotta.orchestrator.report.tables.overview import create_overview_table


def create_overview(directory, rows):
    results = create_store(directory, rows)
    return create_overview_table(results.panels, results.comparisons)


def test_notes_list_options_that_differ_between_columns(tmp_path):
    rows = create_rows("tent", [1]) + create_rows("tent", [2], options={"lr": 1}, batch_size=8)
    table = create_overview(tmp_path, rows)
    assert table.header == ["Method", "batch 64", "batch 8"]
    assert "batch 64: lr=0.00025. batch 8: lr=1." in table.notes


@pytest.mark.slow
def test_layout_matches_paper_table_3(tmp_path):
    rows = []
    for dataset, model in (("cifar10-c", "robustbench:Standard"), ("cifar100-c", "robustbench:AugMix")):
        for batch_size in (8, 16, 32, 64):
            setting = {"dataset": dataset, "model": model, "batch_size": batch_size}
            rows += create_rows("source", [1], **setting)
            for options in ({}, {"optimizer": "adam", "lr": 1e-3}):
                rows += create_rows("tent", [2], options=options, **setting)
                rows += create_rows("sar", [3], options=options, **setting)
    table = create_overview(tmp_path, rows)
    groups = [(group.lines, group.column_count) for group in table.column_groups]
    assert groups == [(("cifar10-c",), 4), (("cifar100-c",), 4)]
    assert table.header[1:] == ["batch 8", "batch 16", "batch 32", "batch 64"] * 2
    assert [row[0].text for row in table.rows] == ["source", "tent", "sar", "tent", "sar"]
    assert table.blocks == {1: "optimizer=sgd, lr=0.00025", 3: "optimizer=adam, lr=0.001"}
    assert "cifar10-c: robustbench:Standard." in " ".join(table.notes)


@pytest.mark.slow
def test_many_settings_are_stacked_in_blocks(tmp_path):
    rows = []
    for severity in range(1, 6):
        for batch_size in (8, 16, 64):
            rows += create_rows("tent", [severity], severity=severity, batch_size=batch_size)
    table = create_overview(tmp_path, rows)
    assert table.header == ["Method", "batch 8", "batch 16", "batch 64"]
    assert [(table.blocks[index], row[-1].text) for index, row in enumerate(table.rows)][2] == ("severity 3", "3.0")
