"""The normalization layers that adapt in the models of other libraries."""

import pytest
import timm
import torch
from torch import nn

from paretotta.methods import adapt


def create_hugging_face_model(architecture):
    import transformers

    if architecture == "vit":
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "image_size": 32}
        return transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, num_labels=5))
    config = transformers.ResNetConfig(hidden_sizes=[8, 16, 32, 64], embedding_size=4, num_labels=5)
    return transformers.ResNetForImageClassification(config)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("method", ["sar+paretosam", "deyo+pareto"])
@pytest.mark.parametrize(("architecture", "tensor_count", "path"), [("vit", 36, "one-pass"), ("resnet", 86, "general")])
def test_frozen_layers_match_across_libraries(architecture, tensor_count, path, method):
    from torchvision.models import VisionTransformer

    adapter = adapt(create_hugging_face_model(architecture), method, entropy_margin=9, plpd_threshold=-1)
    assert adapter(torch.rand(4, 3, 32, 32)).shape == (4, 5)
    assert (adapter.provenance["adapted_tensors"], adapter.provenance["gradient_path"]) == (tensor_count, path)
    is_vit = architecture == "vit"
    timm_model = timm.create_model("vit_tiny_patch16_224", img_size=16) if is_vit else timm.create_model("resnet50")
    models = [timm_model, nn.Sequential(nn.Identity(), timm_model), torch.compile(timm_model, backend="eager")]
    if is_vit:
        models.append(VisionTransformer(16, 16, 12, 2, 8, 8))
    for model in models:
        assert adapt(model, method).provenance["adapted_tensors"] == tensor_count


@pytest.mark.parametrize("layer", [nn.GroupNorm(1, 3), nn.Sequential(nn.GroupNorm(1, 3))])
def test_single_layer_named_norm_is_not_frozen(layer):
    assert adapt(nn.ModuleDict({"norm": layer}), "sar").provenance["adapted_tensors"] == 2


def test_third_party_rms_norms_adapt():
    from timm.layers import RmsNorm
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    model = nn.Sequential(RmsNorm(4), LlamaRMSNorm(4), nn.InstanceNorm1d(4), nn.Linear(4, 4))
    assert adapt(model, "tent").provenance["adapted_tensors"] == 2
