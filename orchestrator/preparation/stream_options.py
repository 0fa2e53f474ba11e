"""The options and the length of a setting's stream, which depend on the labels of its images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paretotta.datasets.images import Indices
from paretotta.datasets.protocols import is_reset_protocol, parse_protocol
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.study.trials import Setting
from paretotta.orchestrator.trial.prepared import StreamOptions

MAX_SAMPLE_COUNT = 100_000_000
PUBLISHED_BLOCK_SIZE = 100


@dataclass(frozen=True, kw_only=True)
class StreamLayout:
    """The keyword arguments for `create_stream`, and the length of the stream that it will return."""

    options: StreamOptions
    sample_count: int


def resolve_stream_layout(setting: Setting, labels_by_visit: Sequence[Indices]) -> StreamLayout:
    """Compute the stream's options and length from the labels of each domain that it visits, in order.

    Raises:
        StudyError: The stream is longer than `MAX_SAMPLE_COUNT`.
    """
    options = StreamOptions()
    if setting.imbalance_ratio:
        options["imbalance_ratio"] = setting.imbalance_ratio
    if setting.dirichlet:
        options["dirichlet"] = setting.dirichlet
    sample_count = sum(map(len, labels_by_visit))
    if parse_protocol(setting.protocol).class_order == "label-shift":
        # Each visit has one block for each class.
        block_count = sum(len(np.unique(labels)) for labels in labels_by_visit)
        # With `samples`, the blocks shrink so that each visit has about that many samples.
        default_block_size = sample_count // block_count if setting.samples else PUBLISHED_BLOCK_SIZE
        options["block_size"] = setting.block_size or default_block_size
        sample_count = options["block_size"] * block_count
    if sample_count > MAX_SAMPLE_COUNT:
        raise StudyError(
            f"A stream has {sample_count:,} images, and the limit is {MAX_SAMPLE_COUNT:,}. Lower repeats or samples."
        )
    return StreamLayout(options=options, sample_count=sample_count)


def format_stream_column(
    setting: Setting, corruptions: Sequence[str], options: StreamOptions, scored_outputs: Sequence[int] | None
) -> str:
    """Return the `stream` column: the JSON of the stream's parameters that have no other column, without defaults."""
    parameters: dict[str, Any] = {**options, "samples": setting.samples, "image_size": setting.image_size}
    if setting.subset != "all":
        parameters["subset"] = setting.subset
    if setting.repeats != 1:
        parameters["repeats"] = setting.repeats
    if scored_outputs:
        parameters["outputs"] = len(scored_outputs)
    if not is_reset_protocol(setting.protocol):
        parameters["order"] = list(corruptions)
    return json.dumps({name: value for name, value in parameters.items() if value}, sort_keys=True)
