"""Computed results equal the committed ones, and `make versions` refuses a change that no version accounts for."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import golden_versions
import pytest
from golden_trials import format_trial_name, list_specifications, run_golden_trials
from golden_versions import GOLDEN_PATH, get_versions, list_differences, update_versions

from paretotta.datasets.protocols import PROTOCOL_ALIASES, parse_protocol
from paretotta.datasets.streams import create_stream
from paretotta.methods.objectives import tent
from paretotta.methods.registry.catalog import METHODS
from paretotta.orchestrator.identity import code_versions

pytestmark = pytest.mark.usefixtures("no_mirror")

GOLDEN = json.loads(GOLDEN_PATH.read_text())
SPECIFICATIONS = list_specifications()
SOURCE_AND_TENT = [{"method": {"name": name}, "norm": "gn"} for name in ("source", "tent")]


def test_results_equal_golden_results(tmp_path):
    results = run_golden_trials(tmp_path, SPECIFICATIONS)
    differences = {name: list_differences(GOLDEN[name], result) for name, result in results.items()}
    assert {name: fields for name, fields in differences.items() if fields} == {}


def test_golden_results_have_current_trials_and_versions():
    expected = {format_trial_name(specification): get_versions(specification) for specification in SPECIFICATIONS}
    assert {name: record["versions"] for name, record in GOLDEN.items()} == expected, "Run `make versions`."


def test_golden_trials_cover_all_protocols():
    protocols = {specification["protocol"] for specification in SPECIFICATIONS if "protocol" in specification}
    assert set(map(parse_protocol, protocols)) == set(PROTOCOL_ALIASES.values())


def test_golden_results_distinguish_all_methods_and_updates():
    # A trial whose result equals another's, such as the unadapted one, would not detect a change of its method.
    names = [name for name in GOLDEN if "norm=bn" in name and "float32" not in name]
    pairs = [(first, second) for index, first in enumerate(names) for second in names[:index]]
    assert [pair for pair in pairs if not list_differences(GOLDEN[pair[0]], GOLDEN[pair[1]])] == []


class OutputPaths(NamedTuple):
    """The files that `update_versions` writes."""

    golden: Path
    versions: Path


@pytest.fixture
def output_paths(tmp_path, monkeypatch):
    """Redirect the two files that `update_versions` writes to copies."""
    paths = OutputPaths(golden=tmp_path / "golden.json", versions=tmp_path / "versions.json")
    shutil.copy(GOLDEN_PATH, paths.golden)
    shutil.copy(code_versions.VERSIONS_PATH, paths.versions)
    monkeypatch.setattr(golden_versions, "GOLDEN_PATH", paths.golden)
    monkeypatch.setattr(code_versions, "VERSIONS_PATH", paths.versions)
    return paths


def test_changed_stream_seeding_requires_a_new_shared_version(output_paths, monkeypatch):
    def create_reseeded_stream(protocol, order, labels, seed, **options):
        return create_stream(protocol, order, labels, seed + 1, **options)

    monkeypatch.setattr("paretotta.orchestrator.trial.run.create_stream", create_reseeded_stream)
    contents = [path.read_bytes() for path in output_paths]
    with pytest.raises(SystemExit, match="source norm=gn: order, predictions, nll changed"):
        update_versions(SOURCE_AND_TENT)
    assert [path.read_bytes() for path in output_paths] == contents

    monkeypatch.setattr(golden_versions, "SHARED_VERSION", code_versions.SHARED_VERSION + 1)
    update_versions(SOURCE_AND_TENT)
    record = json.loads(output_paths.golden.read_text())["source norm=gn"]
    assert record["order"] != GOLDEN["source norm=gn"]["order"]
    assert record["versions"]["shared"] == code_versions.SHARED_VERSION + 1


@pytest.mark.parametrize(
    ("method", "increment", "message"),
    [("sar", 1, "tent norm=gn: .*nll changed"), ("tent", -1, "versions decreased"), ("tent", 1, None)],
)
def test_changed_method_requires_a_higher_version_of_that_method(output_paths, monkeypatch, method, increment, message):
    entropy = tent.entropy
    monkeypatch.setattr(tent, "entropy", lambda logits: 1.01 * entropy(logits))
    changed_info = replace(METHODS[method], version=METHODS[method].version + increment)
    monkeypatch.setattr(golden_versions, "METHODS", METHODS | {method: changed_info})
    if message:
        with pytest.raises(SystemExit, match=message):
            update_versions(SOURCE_AND_TENT)
    else:
        update_versions(SOURCE_AND_TENT)
    golden = json.loads(output_paths.golden.read_text())
    assert golden["source norm=gn"] == GOLDEN["source norm=gn"]
    assert (golden["tent norm=gn"] == GOLDEN["tent norm=gn"]) == bool(message)
