"""Models and helpers that compare a run with fast paths to the same run without them."""

from typing import NamedTuple

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from paretotta.methods import Adapter, adapt, entropy


class PooledCnn(nn.Module):
    """A classifier that applies `transform` to its pooled features."""

    def __init__(self, norm=None, transform=lambda features: features, width=8):
        super().__init__()
        torch.manual_seed(0)
        self.transform = transform
        self.head = nn.Linear(width, 5)
        self.body = nn.Sequential(nn.Conv2d(3, width, 3), norm or nn.GroupNorm(2, width), nn.GELU())
        self.head.weight.data *= 8

    def forward(self, images):
        return self.head(self.transform(self.body(images).amax((2, 3))))


class UnbatchableIdentity(torch.autograd.Function):
    """The identity, with a backward pass that `torch.vmap` rejects."""

    @staticmethod
    def forward(ctx, features):
        return features.clone()

    @staticmethod
    def backward(ctx, grad_output):
        return grad_output if grad_output.sum().item() != 123 else 2 * grad_output


class RunResult(NamedTuple):
    """A finished run. `pass_sizes` has the batch sizes of the last step's forward passes with gradients."""

    logits: Tensor
    theta: Tensor
    pass_sizes: list[int]
    adapter: Adapter


def create_wide_cnn():
    """Create a model whose layers are wide enough for the CPU kernels."""
    torch.manual_seed(1)
    # Before torch 2.14, a model that starts with GroupNorm does not run in channels-last, which Winograd requires.
    model = PooledCnn(LayerNorm2d(128), transform=nn.Sequential(nn.Linear(128, 128), nn.Tanh()), width=128)
    model.body.extend([nn.Conv2d(128, 128, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(128, 128, 1), nn.GELU()])
    return model


def create_batches(batch_count=5, batch_size=12, dtype=torch.float64):
    return torch.rand(batch_count, batch_size, 3, 6, 6, generator=torch.Generator().manual_seed(1), dtype=dtype)


def create_filter_options(model, kept_fraction):
    """Create options whose entropy margin keeps about `kept_fraction` of the samples, with no other filter."""
    margin = float(entropy(model.eval()(create_batches().flatten(0, 1))).quantile(kept_fraction).detach())
    return {
        "entropy_margin": margin,
        "diversity_margin": 2,
        "plpd_threshold": -1,
        "recovery_threshold": 0,
        "lr": 1e-5,
        "rho": 1e-3,
    }


def get_fast_paths(adapter):
    return adapter._model_runner.fast_paths


def run_method(model, method, batches, *, use_fast_paths=True, **options):
    adapter = adapt(model, method, **options)
    get_fast_paths(adapter).set_enabled(use_fast_paths)
    pass_sizes = []

    def record_pass_size(module, inputs, outputs):
        if outputs.requires_grad:
            pass_sizes.append(len(outputs))

    adapter.model.head.register_forward_hook(record_pass_size)
    logits = []
    for images in batches:
        pass_sizes.clear()
        logits.append(adapter(images))
    theta = adapter.weights.theta.clone()
    return RunResult(logits=torch.cat(logits), theta=theta, pass_sizes=pass_sizes, adapter=adapter)


def assert_runs_close(actual, expected, *, rtol, atol):
    torch.testing.assert_close((actual.logits, actual.theta), (expected.logits, expected.theta), rtol=rtol, atol=atol)
