"""The script of `make versions`, which rewrites versions.json if the golden trials agree with the declared versions."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from golden_trials import format_trial_name, list_specifications, run_golden_trials
from trace_networks import DATA_DIRECTORY

from paretotta.methods.registry.catalog import METHODS
from paretotta.orchestrator.identity import code_versions
from paretotta.orchestrator.identity.code_versions import SHARED_CODE, SHARED_VERSION

GOLDEN_PATH = DATA_DIRECTORY / "golden.json"
# This is in nats. Between AVX2 and SSE4 kernels, and between library versions, the largest difference is 1.6e-5.
NLL_TOLERANCE = 1e-4


def get_versions(specification):
    """Return the declared versions that are part of the id of the trial `specification`."""
    base_name = specification["method"]["name"].partition("+")[0]
    versions = {SHARED_CODE: SHARED_VERSION}
    if base_name in METHODS:
        versions[base_name] = METHODS[base_name].version
    return versions


def list_differences(expected, actual):
    """Return the names of the fields in which two results of a golden trial differ."""
    differences = [field for field in ("order", "predictions") if expected[field] != actual[field]]
    if not np.allclose(actual["nll"], expected["nll"], rtol=0, atol=NLL_TOLERANCE):
        differences.append("nll")
    return differences


def find_violation(stored, actual):
    """Return why the record `actual` may not replace the record `stored`, or None if it may."""
    if any(actual["versions"][name] < version for name, version in stored["versions"].items()):
        return f"its versions decreased from {stored['versions']} to {actual['versions']}"
    if actual["versions"] == stored["versions"] and (differences := list_differences(stored, actual)):
        return f"{', '.join(differences)} changed, but its versions are still {stored['versions']}"
    return None


def update_versions(specifications):
    """Write the golden results and versions.json. If a result has changed under the same versions, exit instead."""
    stored_records = json.loads(GOLDEN_PATH.read_text())
    with TemporaryDirectory() as directory:
        results = run_golden_trials(Path(directory), specifications)
    records = {}
    violations = []
    for specification in specifications:
        name = format_trial_name(specification)
        actual = {"versions": get_versions(specification)} | results[name]
        previous = stored_records.get(name, actual)
        if violation := find_violation(previous, actual):
            violations.append(f"  {name}: {violation}")
        # Keeping the stored record prevents a drift in steps that are each within the tolerance.
        records[name] = previous if previous["versions"] == actual["versions"] else actual
    if violations:
        remedy = "Undo the change, or raise the method's `version` or SHARED_VERSION. See CONTRIBUTING.md."
        sys.exit("\n".join([f"Refused, because of {len(violations)} golden trials:", *violations[:20], remedy]))
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    GOLDEN_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    code_versions.VERSIONS_PATH.write_text(code_versions.format_versions_json())


if __name__ == "__main__":
    update_versions(list_specifications())
