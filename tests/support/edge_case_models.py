"""Models with unusual but valid code. Each factory builds a new one, so that no test relies on copying."""

import weakref
from collections import deque
from functools import partial, wraps
from types import MethodType, SimpleNamespace

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

IMAGES = torch.rand(4, 6, 3, 12, 12, generator=torch.Generator().manual_seed(1))
MODEL_FACTORIES = {}


def create_group_norm(channels):
    return nn.GroupNorm(2, channels)


class SmallCnn(nn.Module):
    """A classifier of 12×12 images into 5 classes. `norm` creates the normalization layer of each convolution."""

    def __init__(self, norm=create_group_norm):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), norm(8), nn.ReLU(inplace=True))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, 2), norm(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2))
        self.neck = nn.Sequential(nn.Flatten(), nn.LayerNorm(32))
        self.head = nn.Linear(32, 5)

    def extract_features(self, x):
        return self.neck(self.body(self.stem(x)))

    def forward(self, x):
        return self.head(self.extract_features(x))


def create_cnn_with_forward(forward, norm=create_group_norm, **attributes):
    """Create a `SmallCnn` with another `forward` function and additional attributes."""
    model = type("CustomCnn", (SmallCnn,), {"forward": forward})(norm)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def register_model(factory):
    MODEL_FACTORIES[factory.__name__.removeprefix("create_")] = factory
    return factory


@register_model
def create_closure_forward():
    model = SmallCnn()
    original_forward = model.forward
    model.forward = lambda x: original_forward(2 * x)
    return model


@register_model
def create_global_closure_forward():
    namespace = {"model": SmallCnn()}
    statements = [
        "original_forward = model.forward",
        "def helper(x): return original_forward(x)",
        "model.forward = lambda x: helper(x) / 2",
    ]
    exec("\n".join(statements), namespace)
    return namespace["model"]


@register_model
def create_decorated_bound_forward():
    model = SmallCnn()

    def double_output(function):
        return wraps(function)(lambda *arguments: 2 * function(*arguments))

    original_forward = double_output(model.forward)
    model.forward = MethodType(lambda self, x, layer=model.head: original_forward(x) + layer.bias, model)
    return model


@register_model
def create_partial_forward():
    model = SmallCnn()
    layers = [model.stem, model.body, model.neck]
    model.forward = partial(lambda head, x: head(nn.Sequential(*layers)(x)), model.head)
    return model


@register_model
def create_closure_hooks():
    model = SmallCnn()
    activations = {}
    model.activations = activations
    model.extra = nn.LayerNorm(5)
    model_reference = weakref.ref(model)
    model.stem.register_forward_hook(lambda module, inputs, output: activations.update(mean=output.mean((1, 2, 3))))
    model.head.register_forward_hook(
        lambda module, inputs, output: model.extra(output) + model_reference().activations["mean"][:, None]
    )
    return model


@register_model
def create_legacy_weight_norm():
    model = SmallCnn(nn.BatchNorm2d)
    nn.utils.weight_norm(model.head)
    return model


@register_model
def create_parametrized_weights():
    model = SmallCnn()
    parametrizations.weight_norm(model.stem[0])
    parametrizations.spectral_norm(model.head)
    return model


@register_model
def create_pruned_weights():
    model = SmallCnn()
    for layer in (model.stem[0], model.head, model.body[1]):
        prune.l1_unstructured(layer, "weight", 0.25)
    return model


class LoraLinear(nn.Linear):
    """Merges its low-rank update into its weight in `eval()`, as the LoRA authors' layer does."""

    def __init__(self):
        super().__init__(32, 5)
        self.down = nn.Parameter(torch.randn(2, 32) / 8)
        self.up = nn.Parameter(torch.randn(5, 2))
        self.is_merged = False

    def train(self, mode=True):
        if mode == self.is_merged:
            self.weight.data += (-1 if mode else 1) * (self.up @ self.down).detach()
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x @ (self.up @ self.down).T)


@register_model
def create_merged_lora():
    model = SmallCnn()
    model.head = LoraLinear()
    return model


@register_model
def create_peft_lora():
    import peft

    return peft.get_peft_model(
        SmallCnn(), peft.LoraConfig(r=2, target_modules=["head", "stem.0"], init_lora_weights=False)
    )


@register_model
def create_compiled_module():
    return torch.compile(SmallCnn(nn.BatchNorm2d), backend="eager")


@register_model
def create_compiled_forward():
    model = SmallCnn()
    model.forward = torch.compile(model.forward, backend="eager")
    return model


@register_model
def create_compiled_submodule():
    model = SmallCnn()
    model.body.compile(backend="eager")
    return model


@register_model
def create_data_parallel():
    return nn.DataParallel(SmallCnn())


def _create_checkpointed_cnn(reentrant, norm):
    def forward(self, x):
        return self.head(self.neck(checkpoint(self.body, self.stem(x), use_reentrant=reentrant)))

    return create_cnn_with_forward(forward, norm)


MODEL_FACTORIES["checkpointed"] = partial(_create_checkpointed_cnn, False, create_group_norm)
MODEL_FACTORIES["checkpointed_batch_norm"] = partial(_create_checkpointed_cnn, False, nn.BatchNorm2d)
MODEL_FACTORIES["checkpointed_reentrant"] = partial(_create_checkpointed_cnn, True, create_group_norm)


@register_model
def create_reentrant_checkpoint_without_norm():
    return create_cnn_with_forward(lambda self, x: checkpoint(self.head, self.extract_features(x), use_reentrant=True))


@register_model
def create_train_override():
    class TrainReturnsNone(SmallCnn):
        def train(self, mode=True):
            super().train(mode)

    return TrainReturnsNone(nn.BatchNorm2d)


@register_model
def create_input_mutation():
    return create_cnn_with_forward(lambda self, x: SmallCnn.forward(self, x.sub_(0.5).mul_(4)))


@register_model
def create_tensor_mutation():
    def forward(self, x):
        self.level.lerp_(x.mean(), 0.3)
        self.stem[0].weight.data *= 0.9
        self.neck[1].bias.data = self.neck[1].bias.data.clamp(-1e-3, 1e-3)
        return SmallCnn.forward(self, x - self.level)

    model = create_cnn_with_forward(forward)
    model.register_buffer("level", torch.tensor(0.0), persistent=False)
    return model


@register_model
def create_attribute_mutation():
    def forward(self, x):
        self.call_count += 1
        self.history.append(float(x.mean()))
        self.last = self.extract_features(x + getattr(self, "offset", 0) + sum(self.history) / 9)
        self.offset = x.std()
        self.cache = x.mean() if self.cache is None else self.cache / 2
        return self.head(self.last) * (1 + self.call_count / 10) + self.cache

    model = create_cnn_with_forward(forward, call_count=0, history=[])
    model.register_buffer("cache", None)
    return model


@register_model
def create_object_mutation():
    def forward(self, x):
        self.memory.recent.append(float(x.mean()))
        self.memory.total += x.mean()
        return SmallCnn.forward(self, x + self.memory.recent[0] - self.memory.total / 9)

    return create_cnn_with_forward(forward, memory=SimpleNamespace(recent=deque(maxlen=2), total=torch.tensor(0.0)))


@register_model
def create_feature_map_view():
    return create_cnn_with_forward(lambda self, x: self.head(self.neck(self.body(self.stem(x)).view(len(x), -1))))


@register_model
def create_late_feature_map_view():
    def forward(self, x):
        self.call_count += 1
        feature_maps = self.body(self.stem(x + self.call_count / 10))
        return self.head(self.neck(feature_maps.view(len(x), -1) if self.call_count > 2 else feature_maps))

    return create_cnn_with_forward(forward, call_count=0)


@register_model
def create_strided_read():
    def forward(self, x):
        feature_maps = self.body(self.stem(x))
        return self.head(self.neck(feature_maps.as_strided((len(x), 32), (32, 1))))

    return create_cnn_with_forward(forward)


@register_model
def create_backward_view():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad_output: 2 * grad_output.view(-1).view_as(grad_output))

    return create_cnn_with_forward(lambda self, x: self.head(self.neck(self.body(Double.apply(self.stem(x))))))


@register_model
def create_backward_strided_read():
    class ContiguousGradient(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad.as_strided(grad.shape, torch.empty(grad.shape).stride()))

    return create_cnn_with_forward(
        lambda self, x: self.head(self.neck(self.body(ContiguousGradient.apply(self.stem(x)))))
    )


@register_model
def create_fixed_batch_size():
    return create_cnn_with_forward(lambda self, x: self.head(self.extract_features(x).reshape(6, 32)))


@register_model
def create_late_sample_coupling():
    def forward(self, x):
        self.call_count += 1
        features = self.extract_features(x)
        return self.head(features + features.roll(1, 0) if self.call_count > 2 else features)

    return create_cnn_with_forward(forward, call_count=0)


@register_model
def create_zero_gated_sample_coupling():
    def forward(self, x):
        features = self.extract_features(x)
        return self.head(features + self.gate(features.roll(1, 0)))

    model = create_cnn_with_forward(forward, gate=nn.LayerNorm(32))
    nn.init.zeros_(model.gate.weight)
    return model


@register_model
def create_unused_layer():
    return create_cnn_with_forward(SmallCnn.forward, auxiliary=nn.LayerNorm(3))


@register_model
def create_conditional_layer():
    def forward(self, x):
        self.call_count += 1
        features = self.extract_features(x)
        return self.head(self.expert(features) if self.call_count % 4 in (1, 2) else features)

    return create_cnn_with_forward(forward, call_count=0, expert=nn.LayerNorm(32))


@register_model
def create_reused_norm_weight():
    return create_cnn_with_forward(lambda self, x: self.head(self.extract_features(x) * self.neck[1].weight))


@register_model
def create_instance_and_rms_norm():
    model = SmallCnn(partial(nn.InstanceNorm2d, affine=True))
    model.neck[1] = nn.RMSNorm(32)
    return model


@register_model
def create_functional_layer_norm():
    return create_cnn_with_forward(
        lambda self, x: self.head(F.layer_norm(self.extract_features(x), (32,), self.neck[1].weight))
    )
