"""A step creates no float64 tensor on a device that lacks that dtype."""

import pytest
import torch
from edge_case_models import IMAGES, SmallCnn, create_group_norm
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from paretotta.methods import adapt
from paretotta.methods.integration import iterate_tensors


class MpsEmulationMode(TorchFunctionMode):
    """Treats `images`, and all tensors that are derived from them without `cpu()`, as MPS tensors."""

    def __init__(self, images):
        super().__init__()
        self.device_tensors = {id(images): images}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_on_device = any(id(tensor) in self.device_tensors for tensor in iterate_tensors([args, kwargs]))
        if getattr(func, "__self__", None) is Tensor.is_mps:
            return is_on_device
        if func is Tensor.cpu:
            return args[0].clone()
        result = func(*args, **kwargs or {})
        if is_on_device:
            for tensor in iterate_tensors(result):
                if tensor.dtype == torch.float64:
                    raise TypeError(f"{func.__name__} created a float64 tensor on MPS")
                self.device_tensors[id(tensor)] = tensor
        return result


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, create_group_norm])
@pytest.mark.parametrize("method", ["tent+paretosam", "sar+matched", "eta+rescaled", "roid+random", "cotta"])
def test_step_creates_no_float64_on_mps(method, norm):
    images = IMAGES[0]
    mps_adapter = adapt(SmallCnn(norm), method, entropy_margin=9, views=2)
    cpu_adapter = adapt(SmallCnn(norm), method, entropy_margin=9, views=2)
    mps_adapter.record_cosines = True
    with MpsEmulationMode(images):
        with pytest.raises(TypeError, match="float64"):
            (2 * images).double()
        mps_adapter(images)
    cpu_adapter(images)
    torch.testing.assert_close(mps_adapter.weights.theta, cpu_adapter.weights.theta)
