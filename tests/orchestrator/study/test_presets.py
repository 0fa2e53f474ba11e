"""The presets, and the JSON schema that they and the other committed studies must satisfy."""

import json

import jsonschema
import pytest
import yaml
from cli_process import PROJECT_ROOT

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.study.loading import PRESETS
from paretotta.orchestrator.study.schema import Study

PAPER_TRIAL_COUNTS = {
    "figure1": 4,
    "figure2": 72,
    "figure3": 4,
    "figure4": 108,
    "table1": 540,
    "table2": 720,
    "table3": 10800,
    "table4": 108,
    "table5": 96,
}


def test_trial_counts_cover_all_paper_presets():
    assert PAPER_TRIAL_COUNTS.keys() == PRESETS.keys() - {"demo", "resnet26"}


@pytest.mark.parametrize(("preset", "trial_count"), PAPER_TRIAL_COUNTS.items())
def test_preset_is_planned_without_its_data(preset, trial_count):
    plan = plan_study(preset, {})
    assert len({json.dumps(trial.to_study()) for trial in plan.trials}) == len(plan.distinct_trials) == trial_count
    assert "paretotta data fetch" in plan.missing_requirements[-1]
    with pytest.raises(StudyError, match="GB"):
        plan.validate_ready()


@pytest.mark.slow
def test_json_schema_is_current_and_accepts_committed_studies():
    schema = json.loads((PROJECT_ROOT / "docs/study.schema.json").read_text())
    assert schema == Study.model_json_schema(), "run: paretotta schema > docs/study.schema.json"
    for path in [*PRESETS.values(), *PROJECT_ROOT.glob("examples/*.yaml"), *PROJECT_ROOT.glob("studies/*/*.yaml")]:
        jsonschema.validate(yaml.safe_load(path.read_bytes()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"severity": 6}, schema)
