"""Studies with user code, and helpers that run them in the test's process."""

import json
from textwrap import dedent

from input_files import write_study

from paretotta.orchestrator import run_study, run_trial

USER_CODE_IMPORTS = """
import logging, os, random, sys, time
import numpy as np
import torch
from torch import nn
from model import group
from paretotta.methods import Adapter

"""
# Statements for a model's `forward`, by the kind of state that they mutate. Each defines `shift`.
STATE_MUTATIONS = {
    "parameter": "self.level.data += 0.02; shift = self.level",
    "buffer and attribute": "self.calls += 1; self.mean.lerp_(x.mean(), 0.1); shift = self.mean + self.calls / 50",
    "global": "SEEN.append(1); shift = len(SEEN) / 50",
    "class attribute": "type(self).count = getattr(type(self), 'count', 0) + 1; shift = self.count / 50",
    "random generators": "shift = random.random() + np.random.rand() + torch.rand(())",
}


def write_user_study(directory, code, **keys):
    """Write a study with `keys`, and `code` as the file user.py beside it."""
    (directory / "user.py").write_text(USER_CODE_IMPORTS + dedent(code))
    return write_study(directory, **keys)


def write_stateful_study(directory, state_kind, **keys):
    """Write a study whose model's output depends on state that `STATE_MUTATIONS[state_kind]` mutates."""
    code = f"""
        SEEN = []
        class Stateful(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = group()
                self.level = nn.Parameter(torch.tensor(0.0))
                self.calls = 0
                self.register_buffer("mean", torch.tensor(0.0))
            def forward(self, x):
                {STATE_MUTATIONS[state_kind]}
                return self.net(x + 9 * shift * x[:, :1])
        def build(): return Stateful()
    """
    return write_user_study(directory, code, model="user.py:build", batch_size=1, **keys)


def write_failing_study(directory, error, *, tag_count=1, failing_tag_count=1, fails_once=False, **keys):
    """Write a study of `tag_count` method variants, of which the first `failing_tag_count` raise in `step`.

    `error` is the source of the expression to raise. With `fails_once`, only the first attempt raises.
    """
    trigger_path = directory / "trigger"
    trigger_path.touch()
    code = f"""
        class Failing(Adapter):
            defaults = {{"tag": 0}}
            def step(self, images):
                if os.path.exists("{trigger_path}") and self.options["tag"] < {failing_tag_count}:
                    if {fails_once}:
                        os.remove("{trigger_path}")
                    raise {error}
                return self.forward(images)
    """
    method = {"name": "user.py:Failing", "tag": list(range(tag_count))}
    return write_user_study(directory, code, method=method, **keys)


def run_locally(study_path, **overrides):
    """Run a study without Ray, into the directory `out` beside it."""
    return run_study(study_path, study_path.parent / "out", local=True, **overrides)


def assert_trials_match_standalone_runs(trials):
    """Assert that each row of `trials` has the id and the predictions that `run_trial` gives for it."""
    for row in trials.itertuples():
        expected = run_trial(json.loads(row.study)).iloc[0]
        assert (expected["trial_id"], expected["predictions_hash"]) == (row.trial_id, row.predictions_hash)
