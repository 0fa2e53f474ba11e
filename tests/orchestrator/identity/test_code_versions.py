"""An edit of paretotta's source changes the versions of exactly the code that it can affect."""

import json

import pytest
from source_edits import replace_in_file

from paretotta.orchestrator.identity.code_versions import VERSIONS_PATH, format_versions_json, get_code_version

pytestmark = pytest.mark.slow


def list_edited_names():
    return sorted(name for name in json.loads(VERSIONS_PATH.read_bytes()) if "+edit" in get_code_version(name))


def test_versions_json_is_current():
    message = "If no result changed, run `make versions`. If one did, raise the version first; see CONTRIBUTING.md."
    assert json.loads(VERSIONS_PATH.read_bytes()) == json.loads(format_versions_json()), message


@pytest.mark.parametrize(
    ("path", "old", "new", "expected_names"),
    [
        ("methods/objectives/tent.py", "return entropy(logits)", "return 2 * entropy(logits)", ["tent"]),
        ("methods/objectives/eta.py", "0.9 * self.recent", "0.8 * self.recent", ["eata", "eta", "rdumb"]),
        ("methods/loop.py", "1e-12", "1e-6", ["shared"]),
        ("datasets/streams.py", "default_rng(", "default_rng(1 or ", ["shared"]),
        (
            "methods/objectives/tent.py",
            "    def losses",
            "    def unused(self):\n        return 1\n\n    # Why\n    def losses",
            [],
        ),
        ("methods/loop.py", "Algorithm 1", "Algorithm one", []),
    ],
)
def test_source_edit_changes_only_affected_versions(source_root, path, old, new, expected_names):
    replace_in_file(source_root / path, old, new)
    assert list_edited_names() == expected_names


def test_shared_function_without_shared_caller_changes_version(source_root):
    # The worker, which is not hashed, is the only caller of the functions that run a trial.
    with (source_root / "orchestrator/trial/run.py").open("a") as file:
        file.write("\n\ndef called_only_by_worker():\n    return 1\n")
    assert list_edited_names() == ["shared"]
