"""Synthetic stores with chosen accuracies, for tests of the code that reads stores."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from paretotta.methods.registry.catalog import METHODS, resolve_options
from paretotta.methods.registry.updates import split_method_name
from paretotta.orchestrator import load_results
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.results.outcomes import OUTCOMES_SCHEMA
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.results.store import Store

SETTING = {
    "dataset": "data",
    "generated": False,
    "classes": 10,
    "model": "net",
    "protocol": "standard",
    "severity": 5,
    "batch_size": 64,
    "precision": "fp32",
    "stream": "{}",
}
# The accuracies of six seeds, which is the minimum for a verdict, and gains over them that are significant.
ACCURACIES = np.array([50.0, 52, 51, 49, 50, 53])
GAINS = np.array([2, 2.2, 1.9, 2.1, 2, 1.8])


def create_rows(method, accuracies, corruption="fog", label=None, options=None, **setting):
    """Create one trial for each seed, for `create_store`.

    Args:
        method: The method's name.
        accuracies: The accuracy of each seed. None makes a trial that is planned but has no result.
        corruption: The corruption of every trial.
        label: The method's label in the study.
        options: The options that differ from the method's defaults.
        **setting: The values that replace those of `SETTING`, or of any other column of `trials/`.
    """
    base_method, update = split_method_name(method)
    options_json = json.dumps(resolve_options(METHODS[base_method], update, options or {}), sort_keys=True)
    shared_columns = SETTING | setting | {"method": method, "options": options_json, "corruption": corruption}
    return [
        {
            **shared_columns,
            "trial_id": hash_json([shared_columns, seed]),
            "seed": seed,
            "accuracy": accuracy,
            "label": label,
        }
        for seed, accuracy in enumerate(accuracies)
    ]


def create_rows_with_outcomes(method, correct_by_seed, corruption="fog"):
    """Create rows as `create_rows` does, with per-image outcomes. Each seed has another order of the images.

    Args:
        method: The method's name.
        correct_by_seed: For each seed, a boolean array of whether each image is classified correctly.
        corruption: The corruption of every trial.
    """
    rows = create_rows(method, [100 * correct.mean() for correct in correct_by_seed], corruption)
    for seed, (row, correct) in enumerate(zip(rows, correct_by_seed, strict=True)):
        image_count = len(correct)
        image_indices = np.random.default_rng(seed).permutation(image_count)
        labels = image_indices % 10
        columns = {
            "corruption": [corruption] * image_count,
            "severity": [5] * image_count,
            "image": image_indices,
            "label": labels,
            "prediction": (labels + ~correct[image_indices]) % 10,
            "confidence": np.full(image_count, 0.5),
            "label_log_probability": np.full(image_count, -0.5),
        }
        row["outcomes"] = pa.table(columns).cast(OUTCOMES_SCHEMA)
    return rows


def create_store(directory, rows, **about):
    """Write a plan of `rows` and a record of each one that has an accuracy, and return the loaded `Results`.

    Args:
        directory: The store's directory. If it already has a plan, this one becomes the latest.
        rows: The trials, from `create_rows` or `create_rows_with_outcomes`.
        **about: The entries of the plan's description of the study, such as `name` and `baseline`.
    """
    store = Store(directory)
    planned_trials = [
        {
            "phase": "test",
            "corruptions": [row["corruption"]],
            "variant_id": row["method"] + row["options"],
            "identity": None,
            **row,
        }
        for row in rows
    ]
    study = {"name": "study", "baseline": None, "paper": None, "selection": None} | about
    store.write_plan(planned_trials, study, hash_json([row["trial_id"] for row in rows])[:8])
    default_columns = {
        "samples": 100,
        "seconds": 1.0,
        "diverged": False,
        "collapsed": False,
        "finished": datetime.now(UTC),
        "software": "{}",
        "device": "cpu",
        "model_id": "0",
        "data_id": "0",
        "forward_passes": 2,
        "backward_passes": 2,
    }
    for row in rows:
        accuracy = row["accuracy"]
        if accuracy is None:
            continue
        record = Record(
            trial_id=row["trial_id"],
            rows=[default_columns | row],
            curve=[{"seen": seen, "accuracy": accuracy, "running_accuracy": accuracy} for seen in (50, 100)],
            cosines=[],
            outcomes=row.get("outcomes"),
        )
        store.write_record(record)
    return load_results(directory)
