"""The fallbacks of `SerializedObject`, and the causes that they log."""

import logging
import threading

import pytest
import torch
from torch import nn

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.user_code import serialization
from paretotta.orchestrator.user_code.serialization import SerializedObject


@pytest.fixture
def log_capture(caplog):
    caplog.set_level(logging.DEBUG, logger=serialization.__name__)
    return caplog


def test_picklable_value_is_copied_without_logging(log_capture):
    model = nn.Linear(2, 2)
    copy = SerializedObject(model).deserialize()
    assert copy is not model
    assert torch.equal(copy.weight, model.weight)
    assert not log_capture.records


def test_unpicklable_value_logs_cause_once(log_capture):
    value = [threading.Lock()]
    serialized = SerializedObject(value)
    assert serialized.deserialize() is serialized.deserialize() is value

    (record,) = log_capture.records
    assert record.levelno == logging.INFO
    assert "TypeError: cannot pickle '_thread.lock' object" in record.getMessage()
    with pytest.raises(StudyError, match=r"locks cannot be sent to the workers \(cannot pickle"):
        serialized.validate_serializable("locks")


def test_bfloat16_tensors_use_torch_pickling_and_log_once(log_capture):
    tensors = [torch.full((2,), value, dtype=torch.bfloat16) for value in (1, 2)]
    torch.testing.assert_close(SerializedObject(tensors).deserialize(), tensors, rtol=0, atol=0)

    (record,) = log_capture.records
    assert record.levelno == logging.DEBUG
    assert "BFloat16" in record.getMessage()
