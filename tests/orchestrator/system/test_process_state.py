"""Tests of the isolation of process-wide torch settings."""

import subprocess
import sys

import pytest

# The script runs in a subprocess, because a test could restore these settings only with the code under test.
SCRIPT = """
import torch
from torch.backends import cuda, cudnn
from paretotta.orchestrator.system.process_state import isolate_process_state

def read_value_or_error(getter):
    try:
        return getter()
    except (AttributeError, RuntimeError) as error:
        return type(error)

def read_state():
    getters = (
        torch.get_float32_matmul_precision,
        lambda: cudnn.allow_tf32,
        lambda: cudnn.conv.fp32_precision,
        lambda: cuda.matmul.fp32_precision,
    )
    return [torch.empty(0).device, *map(read_value_or_error, getters)]

for statement in {statements!r}:
    exec(statement)
    expected = read_state()
    for tf32 in (False, True):
        with isolate_process_state(tf32=tf32):
            assert (cudnn.allow_tf32, cuda.matmul.allow_tf32, torch.empty(0).device.type) == (tf32, tf32, "cpu")
        assert read_state() == expected, (statement, read_state(), expected)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "statements",
    [
        ["pass", "torch.set_float32_matmul_precision('medium')", "torch.set_default_device('meta')"],
        ["if hasattr(cudnn, 'conv'): cudnn.conv.fp32_precision = 'ieee'"],
    ],
)
def test_isolation_overrides_and_restores_precision_and_device(statements):
    script = SCRIPT.format(statements=statements)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
