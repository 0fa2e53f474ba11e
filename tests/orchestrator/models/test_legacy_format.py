"""Checkpoints in the format that torch wrote before 1.6 load through every route, and run no code."""

from io import BytesIO

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from source_models import MkdirPayload
from torch import nn

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.models.checkpoints import accept_legacy_format
from paretotta.orchestrator.models.diffusion import load_diffusion_model
from paretotta.orchestrator.models.legacy_format import convert_to_zip_format
from paretotta.orchestrator.models.loading import load_model
from paretotta.orchestrator.models.weights import load_weights
from paretotta.orchestrator.study.models import ModelEntry

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.half, torch.bfloat16, torch.float, torch.cdouble]


def serialize_legacy(content):
    buffer = BytesIO()
    torch.save(content, buffer, _use_new_zipfile_serialization=False)
    return buffer.getvalue()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    layouts=st.lists(st.tuples(st.sampled_from(DTYPES), st.lists(st.integers(0, 4), max_size=3)), max_size=6),
    # More than 256 memo entries switch the pickle to the long opcodes.
    copy_count=st.sampled_from([1, 40]),
    text=st.sampled_from(["storage", "é", "N", ""]),
)
def test_conversion_preserves_tensors_and_sharing(layouts, copy_count, text):
    generator = torch.Generator().manual_seed(0)
    tensors = [(100 * torch.rand(shape, generator=generator)).to(dtype) for dtype, shape in layouts * copy_count]
    base = torch.arange(12.0)
    content = {"tensors": tensors, "base": base, "view": base.view(3, 4).T[1:], "parameter": nn.Parameter(base + 1)}
    archive = convert_to_zip_format(BytesIO(serialize_legacy([text, None, content])))
    *others, loaded = torch.load(archive, weights_only=True)
    assert others == [text, None]
    torch.testing.assert_close(loaded, content, rtol=0, atol=0, check_stride=True)
    assert loaded["view"].untyped_storage().data_ptr() == loaded["base"].untyped_storage().data_ptr()


def test_truncated_file_is_an_error(tmp_path):
    model = nn.Linear(3, 2)
    content = serialize_legacy(model.state_dict())
    for length in range(0, len(content), 7):
        (tmp_path / "best.th").write_bytes(content[:length])
        with pytest.raises(StudyError, match="cannot read") as raised:
            load_weights(model, tmp_path / "best.th")
        assert "weights_only" not in str(raised.value)


@pytest.mark.parametrize(("content", "cause"), [(MkdirPayload("executed"), "mkdir"), (nn.Linear(3, 2), "Linear")])
def test_objects_are_rejected_and_not_executed(tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "best.th"
    path.write_bytes(serialize_legacy({"state_dict": nn.Linear(3, 2).state_dict(), "extra": content}))
    for load in (lambda: load_weights(nn.Linear(3, 2), path), lambda: load_diffusion_model(path)):
        with pytest.raises(StudyError, match=f"{cause}, and loading that could run code"):
            load()
    with accept_legacy_format(), pytest.raises(Exception, match=cause):
        torch.load(path)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("load_arguments", ["FILE", "open(FILE, 'rb')", "FILE, 'cpu', weights_only=True, mmap=True"])
def test_user_model_file_can_call_torch_load(tmp_path, load_arguments):
    trained = nn.Linear(3, 2)
    (tmp_path / "best.th").write_bytes(serialize_legacy(trained.state_dict()))
    (tmp_path / "net.py").write_text(
        f"import torch\nFILE = {str(tmp_path / 'best.th')!r}\n"
        f"def build():\n    model = torch.nn.Linear(3, 2)\n    model.load_state_dict(torch.load({load_arguments}))\n"
        "    return model\n"
    )
    loaded = load_model(ModelEntry(name=f"{tmp_path}/net.py:build")).serialized.deserialize()
    assert torch.equal(loaded.weight, trained.weight)
    assert torch.load is torch.serialization.load


def test_torchvision_loads_legacy_weights(tmp_path, monkeypatch):
    from torchvision import models

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    trained = models.squeezenet1_1()
    path = tmp_path / "hub/checkpoints" / models.SqueezeNet1_1_Weights.IMAGENET1K_V1.url.rsplit("/")[-1]
    path.parent.mkdir(parents=True)
    path.write_bytes(serialize_legacy(trained.state_dict()))
    loaded = load_model(ModelEntry(name="torchvision:squeezenet1_1")).serialized.deserialize()
    torch.testing.assert_close(loaded.model.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_hugging_face_loads_legacy_weights(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    trained = ViTForImageClassification(ViTConfig(image_size=16, **sizes))
    trained.config.save_pretrained(tmp_path)
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(serialize_legacy(trained.state_dict()))
    loaded = load_model(ModelEntry(name=f"hf:{tmp_path}")).serialized.deserialize()
    torch.testing.assert_close(loaded.model.state_dict(), trained.state_dict(), rtol=0, atol=0)
