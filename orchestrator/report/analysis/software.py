"""Detects trials that ran with different software versions."""

import json
from collections import defaultdict

import pandas as pd


def list_software_warnings(trials: pd.DataFrame) -> list[str]:
    """Return one warning that names the packages whose version differs between `trials`, or none if all agree."""
    versions_by_package: dict[str, set[str]] = defaultdict(set)
    for software in trials["software"].dropna().unique():
        for package, version in json.loads(software).items():
            versions_by_package[package].add(version)
    conflicts = [
        f"{package} ({', '.join(sorted(versions))})"
        for package, versions in versions_by_package.items()
        if len(versions) > 1
    ]
    if not conflicts:
        return []
    return [f"These trials ran with different software versions: {'; '.join(conflicts)}."]
