"""The layers that SAR and DeYO freeze: a ResNet's last stage, and a ViT's last three blocks and final norm."""

import re

from torch import nn

from paretotta.methods.model.layers import get_norm_parameters

_TOP_LAYER_PATTERN = re.compile(
    "|".join(
        [
            # The authors' code uses timm's names.
            r"layer4|blocks\.(9|10|11)|norm\.",
            # These are the layers in Hugging Face's ResNet and ViT, before and after the renaming in transformers 5.
            r"encoder\.stages\.3\..*\.normalization$",
            r"(encoder\.layer|layers)\.(9|10|11)\.layernorm_(before|after)$",
            # These are the layers in torchvision's ViT.
            r"encoder_layer_(9|10|11)\.|encoder\.ln$",
            # These are the layers in open_clip's ViT.
            r"resblocks\.(9|10|11)\.|ln_post$",
        ]
    )
)
# The attributes under which paretotta, RobustBench, `torch.compile`, `DataParallel` and PEFT wrap a network.
_WRAPPER_ATTRIBUTES = {"", "model", "_orig_mod", "module", "base_model"}


def _is_top_layer(name: str, model: nn.Module) -> bool:
    parent_name, _, layer_name = name.rpartition(".")
    parent = model.get_submodule(parent_name)
    if layer_name == "norm" and (set(parent_name.split(".")) <= _WRAPPER_ATTRIBUTES or hasattr(parent, "blocks")):
        return True
    if layer_name == "layernorm" and hasattr(getattr(parent, "embeddings", None), "cls_token"):
        return True
    return _TOP_LAYER_PATTERN.search(name) is not None


def is_below_top_layers(name: str, model: nn.Module) -> bool:
    """Return whether the normalization layer `name` adapts.

    If all normalization layers match the top layers' names, the match is a coincidence and every layer adapts.
    """
    return not _is_top_layer(name, model) or all(_is_top_layer(other, model) for other in get_norm_parameters(model))
