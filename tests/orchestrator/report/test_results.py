"""`Results`: aggregation, several outputs and studies, filters, pooled checkpoints and store formats."""

import shutil

import pandas as pd
import pytest
from stores import ACCURACIES, GAINS, create_rows, create_store
from trace_networks import DATA_DIRECTORY

from paretotta.orchestrator import load_results
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.report.writer import write_report


def list_averages(results, *columns):
    """List `columns`, the mean and n of each method's average over corruptions."""
    return results.summary.query("corruption == 'average'")[[*columns, "mean", "n"]].to_numpy().tolist()


def test_seed_is_unit_of_replication(tmp_path):
    rows = create_rows("tent", [10, 20, 30]) + create_rows("tent", [50, 40, 30], "snow")
    summary = create_store(tmp_path, rows).summary
    assert summary[["corruption", "mean", "std", "n"]].to_numpy().tolist() == [
        ["fog", 20, 10, 3],
        ["snow", 40, 10, 3],
        ["average", 30, 0, 3],
    ]


def test_different_settings_and_options_are_not_pooled(tmp_path):
    variants = [
        {},
        {"protocol": "continual"},
        {"stream": '{"samples": 5000}'},
        {"options": {"lr": 1}},
        {"generated": True},
    ]
    rows = [row for index, variant in enumerate(variants) for row in create_rows("tent", [index, index], **variant)]
    assert sorted(list_averages(create_store(tmp_path, rows))) == [[index, 2] for index in range(5)]


def test_trials_of_earlier_plan_are_excluded(tmp_path):
    create_store(tmp_path, create_rows("tent", [90, 90], model="old"))
    results = create_store(tmp_path, create_rows("tent", [10, 10]))
    assert (results.summary["mean"].tolist(), results.status.stale_count) == ([10, 10], 2)


@pytest.mark.slow
def test_all_option_includes_earlier_studies(tmp_path):
    create_store(tmp_path, create_rows("tent", [10, 20], severity=1))
    create_store(tmp_path, create_rows("tent", [30, 40]))
    assert list_averages(load_results(tmp_path), "severity") == [[5, 35, 2]]
    assert list_averages(load_results(tmp_path, all=True), "severity") == [[1, 15, 2], [5, 35, 2]]


@pytest.mark.slow
@pytest.mark.parametrize(("fingerprint_column", "name_column"), [("model_id", "model"), ("data_id", "dataset")])
def test_same_name_with_different_fingerprint_is_not_pooled(tmp_path, fingerprint_column, name_column):
    create_store(tmp_path / "a", create_rows("tent", [10, 10], **{fingerprint_column: "first"}))
    create_store(tmp_path / "b", create_rows("tent", [None, None, 30], **{fingerprint_column: "second"})[2:])
    averages = list_averages(load_results([tmp_path / "a", tmp_path / "b"]), name_column)
    assert [(name.endswith("#2"), mean, count) for name, mean, count in averages] == [(False, 10, 2), (True, 30, 1)]


@pytest.fixture
def filter_store_directory(tmp_path):
    """A store of four trials, whose accuracies 1 to 4 identify them."""
    rows = [
        *create_rows("source", [1]),
        *create_rows("tent", [2], options={"lr": 1e-3}),
        *create_rows("tent", [3], options={"lr": 1}, label="a, b"),
        *create_rows("tent", [4], options={"lr": 1e-3}, batch_size=8, stream='{"samples": 500}'),
    ]
    create_store(tmp_path, rows)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"lr": "1e-3"}, [1, 2, 4]),
        ({"Batch-Size": 8}, [4]),
        ({"method": "TENT", "lr": "[0.001, 1]", "batch_size": 64}, [2, 3]),
        ({"method": ["source", "a, b"]}, [1, 3]),
        ({"samples": "500"}, [4]),
    ],
)
def test_where_selects_matching_trials(filter_store_directory, where, expected):
    results = load_results(filter_store_directory, where=where)
    assert [mean for mean, _ in list_averages(results)] == sorted(results.trials["accuracy"]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"lr": "0,001"}, "no trial has lr=0. The values are: 0.001, 1"),
        ({"batchsize": 8, "method": "source"}, "no trial meets all"),
        ({"severty": 1}, "Did you mean 'severity'"),
    ],
)
def test_where_rejects_invalid_conditions(filter_store_directory, where, message):
    with pytest.raises(ValueError, match=message):
        load_results(filter_store_directory, where=where)


@pytest.mark.slow
def test_pooled_checkpoints_are_unit_of_replication(tmp_path):
    rows = []
    for model, accuracy, gain in zip("abcdef", ACCURACIES, GAINS, strict=True):
        rows += create_rows("tent", [accuracy - 9, accuracy + 9], model=model)
        rows += create_rows("tent+pareto", [accuracy + gain] * 2, model=model)
    assert len(create_store(tmp_path, rows).panels) == 6
    results = load_results(tmp_path, pool_checkpoints=True)
    expected = [ACCURACIES.mean(), ACCURACIES.std(ddof=1), 6]
    assert results.summary[["mean", "std", "n"]].iloc[0].tolist() == pytest.approx(expected)
    assert results.significance["verdict"][0].startswith("significantly better over checkpoints")
    with pytest.raises(StudyError, match="several models"):
        load_results(tmp_path, pool_checkpoints=True, where={"model": "a"})


def test_format_1_store_loads_completely(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "store-v1", tmp_path / "store")
    results = load_results(directory)
    expected = pd.read_parquet(directory / "summary.parquet")
    pd.testing.assert_frame_equal(results.summary[expected.columns], expected)
    assert len(results.trials) == len(pd.read_parquet(directory / "trials")) == 8
    figure_names = {figure.name for figure in write_report(results).sections[0].figures}
    assert {"accuracy-along-stream", "update-cosines"} <= figure_names
    assert results.compare("tent+pareto")["n"].tolist() == [2]


def test_newer_store_format_is_rejected(tmp_path):
    store = create_store(tmp_path, create_rows("tent", [1])).store
    store.write_table("plan.parquet", store.read_plan().trials.replace_schema_metadata({"format_version": "3"}))
    with pytest.raises(StudyError, match="newer paretotta"):
        store.read_plan()
    with pytest.raises(StudyError, match="newer paretotta"):
        store.write_plan([], {}, "00000000")
