"""DDA's diffusion model as a diffusers UNet, from a diffusers directory or a guided-diffusion checkpoint."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from paretotta.orchestrator.errors import StudyError, create_missing_extra_error

from .checkpoints import accept_legacy_format, format_load_error, read_checkpoint

# These map guided-diffusion's names to those of diffusers: the blocks outside the levels, and the layers of a block.
_BLOCK_NAMES = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "middle_block.0": "mid_block.resnets.0",
    "middle_block.1": "mid_block.attentions.0",
    "middle_block.2": "mid_block.resnets.1",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}
_LAYER_NAMES = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
    "norm": "group_norm",
    "proj_out": "to_out.0",
    # `_convert_state_dict` splits this layer into to_q, to_k and to_v.
    "qkv": "qkv",
}
_ATTENTION_LAYERS = ("norm", "qkv", "proj_out")


def load_diffusion_model(path: Path) -> nn.Module:
    """Load a UNet in evaluation mode from a diffusers directory or a guided-diffusion checkpoint.

    Raises:
        StudyError: If diffusers is not installed, or `path` holds no UNet that predicts noise.
    """
    try:
        import diffusers  # noqa: F401
    except ImportError as error:
        raise create_missing_extra_error("dda", error) from None
    try:
        return _load_diffusers_directory(path) if path.is_dir() else convert_guided_diffusion(read_checkpoint(path))
    except Exception as error:  # torch.load and diffusers raise many exception types.
        raise StudyError(
            f"diffusion: {path} is not a valid guided-diffusion checkpoint or diffusers directory "
            f"({format_load_error(error)})."
        ) from None


def _load_diffusers_directory(directory: Path) -> nn.Module:
    """Load the UNet of `directory`. If a scheduler is saved with it, its noise schedule becomes the buffer `betas`."""
    from diffusers import DDPMScheduler, UNet2DModel

    unet_directory = directory / "unet" if (directory / "unet").is_dir() else directory
    with accept_legacy_format():
        unet: nn.Module = UNet2DModel.from_pretrained(unet_directory, local_files_only=True, low_cpu_mem_usage=False)
    for scheduler_directory in (directory, directory / "scheduler"):
        if not (scheduler_directory / "scheduler_config.json").exists():
            continue
        scheduler: Any = DDPMScheduler.from_pretrained(scheduler_directory)
        if scheduler.config.prediction_type != "epsilon":
            raise ValueError(f"prediction_type must be 'epsilon' (noise), got {scheduler.config.prediction_type!r}")
        unet.register_buffer("betas", scheduler.betas.double())
    return unet.eval()


def convert_guided_diffusion(
    state_dict: Mapping[str, Tensor], image_size: int = 256, head_channels: int = 64
) -> nn.Module:
    """Convert a guided-diffusion network to a diffusers UNet in evaluation mode.

    The network must use scale-shift norms and residual resampling, as 256x256_diffusion_uncond.pt does.

    Args:
        state_dict: The network's weights, which determine the architecture except for the other two arguments.
        image_size: The side of the images that it was trained on.
        head_channels: The number of channels of an attention head.
    """
    from diffusers import UNet2DModel

    # A level has `depth` blocks on the downsampling path, followed by one that halves the image. On the upsampling
    # path it has `depth + 1` blocks, the last of which also contains the upsampler.
    input_block_count = len({key.split(".")[1] for key in state_dict if key.startswith("input_blocks.")})
    upsampler_matches = (re.match(r"output_blocks\.(\d+)\.[12]\.in_layers", key) for key in state_dict)
    depth = min((int(match[1]) for match in upsampler_matches if match), default=input_block_count - 1)
    level_starts = range(1, input_block_count, depth + 1)
    has_attention = [f"input_blocks.{index}.1.qkv.weight" in state_dict for index in level_starts]
    unet: nn.Module = UNet2DModel(
        sample_size=image_size,
        out_channels=len(state_dict["out.2.bias"]),
        block_out_channels=[len(state_dict[f"input_blocks.{index}.0.out_layers.3.bias"]) for index in level_starts],
        layers_per_block=depth,
        down_block_types=["AttnDownBlock2D" if flag else "ResnetDownsampleBlock2D" for flag in has_attention],
        up_block_types=["AttnUpBlock2D" if flag else "ResnetUpsampleBlock2D" for flag in reversed(has_attention)],
        downsample_type="resnet",
        upsample_type="resnet",
        attention_head_dim=head_channels,
        resnet_time_scale_shift="scale_shift",
        # With scale-shift norms, diffusers omits the norm of the middle attention layer unless this is set.
        attn_norm_num_groups=32,
    )
    unet.load_state_dict(_convert_state_dict(state_dict, depth, head_channels))
    return unet.eval()


def _convert_state_dict(state_dict: Mapping[str, Tensor], depth: int, head_channels: int) -> dict[str, Tensor]:
    """Rename the keys, split the fused attention projections, and turn 1D convolutions into linear weights."""
    converted: dict[str, Tensor] = {}
    for source_key, tensor in state_dict.items():
        key = _convert_key(source_key, depth)
        if ".qkv." in key:
            # The rows are ordered by head: the query, key and value of head 0, then those of head 1.
            projections = tensor.squeeze(-1).unflatten(0, (-1, 3, head_channels)).unbind(1)
            for layer_name, projection in zip(("to_q", "to_k", "to_v"), projections, strict=True):
                converted[key.replace("qkv", layer_name)] = projection.flatten(0, 1)
        else:
            converted[key] = tensor.squeeze(-1) if tensor.ndim == 3 else tensor
    return converted


def _convert_key(key: str, depth: int) -> str:
    """Convert a key of the form BLOCK.PARAMETER or BLOCK.LAYER.PARAMETER."""
    module_name, parameter_name = key.rsplit(".", 1)
    for layer_name, converted_layer_name in _LAYER_NAMES.items():
        if module_name.endswith(f".{layer_name}"):
            block_name = module_name.removesuffix(f".{layer_name}")
            converted_block_name = _convert_block_name(block_name, depth, is_attention=layer_name in _ATTENTION_LAYERS)
            return f"{converted_block_name}.{converted_layer_name}.{parameter_name}"
    return f"{_convert_block_name(module_name, depth, is_attention=False)}.{parameter_name}"


def _convert_block_name(block_name: str, depth: int, *, is_attention: bool) -> str:
    if block_name in _BLOCK_NAMES:
        return _BLOCK_NAMES[block_name]
    group_name, block_index, child_index = block_name.split(".")
    is_down = group_name == "input_blocks"
    direction = "down" if is_down else "up"
    # Input block 0 is `conv_in`, which belongs to no level.
    first_index = 1 if is_down else 0
    level, index_in_level = divmod(int(block_index) - first_index, depth + 1)
    if is_attention:
        return f"{direction}_blocks.{level}.attentions.{index_in_level}"
    if index_in_level == depth and (is_down or child_index != "0"):
        return f"{direction}_blocks.{level}.{direction}samplers.0"
    return f"{direction}_blocks.{level}.resnets.{index_in_level}"
