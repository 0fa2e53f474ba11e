"""The accuracies in `published.yaml`, and how a panel's setup differs from theirs."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from paretotta.datasets.catalog import BENCHMARKS, TEST_CORRUPTIONS
from paretotta.methods.registry.updates import PHASE_OPTIONS
from paretotta.orchestrator.report.analysis.panels import Panel, PanelRow
from paretotta.orchestrator.results.labels import format_options, get_changed_directions, get_default_options


@dataclass(frozen=True, kw_only=True)
class PublishedResults:
    """The accuracies that one of the paper's tables gives for one setting.

    Attributes:
        class_count: The number of classes of the dataset.
        setting: The values of the setting's columns.
        selector_keys: The keys of `setting` that a panel must match to be shown beside these results.
        stream: The options of the stream.
        accuracies: By the key of `get_published_key`, either the accuracy on each test corruption followed by the
            average, or only the average.
        unknown_details: The details of the setup that the paper does not state.
    """

    class_count: int
    setting: dict[str, Any]
    selector_keys: list[str]
    stream: dict[str, Any]
    accuracies: dict[str, list[float]]
    unknown_details: list[str]

    @property
    def has_corruption_columns(self) -> bool:
        """Whether the accuracy on each corruption is published."""
        return len(next(iter(self.accuracies.values()))) > 1

    @property
    def image_count(self) -> int:
        """The number of images in the stream of one corruption."""
        benchmark = BENCHMARKS[self.setting["dataset"]]
        return int(self.stream.get("block_size", 0) * benchmark.class_count or benchmark.image_count)


@cache
def _load_published_tables() -> dict[str, list[PublishedResults]]:
    tables = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())
    return {name: [_parse_block(block) for block in blocks] for name, blocks in tables.items()}


def _parse_block(block: dict[str, Any]) -> PublishedResults:
    return PublishedResults(
        class_count=block["classes"],
        setting=block["setup"],
        selector_keys=block.get("by", []),
        stream=block.get("stream", {}),
        accuracies={key: value if isinstance(value, list) else [value] for key, value in block["rows"].items()},
        unknown_details=block.get("unknown", []),
    )


def find_published_results(table_name: str, panel: Panel) -> PublishedResults | None:
    """Find the part of the paper's table `table_name` that corresponds to `panel`.

    If several parts match, as those of CIFAR-10 and CIFAR-100 do, the one with the nearest class count is returned.
    """
    matches = [
        published
        for published in _load_published_tables().get(table_name, [])
        if all(panel.setting[key] == published.setting[key] for key in published.selector_keys)
    ]
    return min(matches, key=lambda published: abs(published.class_count - panel.setting["classes"]), default=None)


def get_published_key(row: PanelRow) -> str:
    """Return the key of `row` in `PublishedResults.accuracies`: its method, with any changed directions."""
    changed_directions = get_changed_directions(row.method, row.options)
    return f"{row.method} ({format_options(changed_directions)})" if changed_directions else row.method


def list_setup_differences(published: PublishedResults, panel: Panel) -> list[str]:
    """List the reasons why the accuracies of `panel` are not comparable with `published`."""
    return [
        *_list_setting_differences(published, panel),
        *_list_stream_differences(published, panel),
        *_list_option_differences(published, panel),
        *published.unknown_details,
    ]


def _list_setting_differences(published: PublishedResults, panel: Panel) -> list[str]:
    expected_setting = published.setting | {"precision": "fp32"}
    return [
        f"{key.replace('_', ' ')} is {panel.setting[key]}, not {expected}"
        for key, expected in expected_setting.items()
        if panel.setting[key] != expected
    ]


def _list_stream_differences(published: PublishedResults, panel: Panel) -> list[str]:
    stream = json.loads(panel.setting["stream"])
    differences = [
        f"{key.replace('_', ' ')} is {value}"
        for key, value in stream.items()
        if key != "order" and published.stream.get(key) != value
    ]
    order = stream.get("order", sorted(panel.averaged_corruptions))
    if order not in (list(TEST_CORRUPTIONS), sorted(TEST_CORRUPTIONS)):
        differences.append("the corruptions are not the paper's 15, in its order")
    other_image_counts = set(panel.finished_cells["samples"].astype(int)) - {published.image_count}
    if other_image_counts and "samples" not in stream:
        differences.append(f"a corruption has {min(other_image_counts):,} images, not {published.image_count:,}")
    return differences


def _list_option_differences(published: PublishedResults, panel: Panel) -> list[str]:
    """List the options of the published methods that differ from the defaults, which are the paper's values.

    `solver` is ignored because both solvers implement Eq. 7, and the directions because they are part of a row's key.
    """
    methods_by_difference: dict[tuple[str, Any, Any], list[str]] = defaultdict(list)
    for row in panel.rows:
        if get_published_key(row) not in published.accuracies:
            continue
        defaults = get_default_options(row.method)
        for name, value in row.options.items():
            if name not in ("solver", *PHASE_OPTIONS) and value != defaults.get(name, value):
                methods_by_difference[name, value, defaults[name]].append(row.method)
    differences = []
    for (name, value, default), methods in methods_by_difference.items():
        expected = "the default" if default is None else default
        differences.append(f"{name} is {value}, not {expected} ({', '.join(dict.fromkeys(methods))})")
    return differences
