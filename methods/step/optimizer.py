"""SGD and Adam on the flat parameter vector θ, and their options."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from paretotta.methods.registry.options import HasOptions, option

from .state import Stateful


class OptimizerOptions(HasOptions):
    """The options of every method that uses a `FlatOptimizer`."""

    lr: float = option(float, 2.5e-4, "Learning rate. It is never rescaled with the batch size.", low=0)
    optimizer: str = option(
        str, "sgd", "SGD, SGD with Nesterov momentum, or Adam.", choices=("sgd", "nesterov", "adam")
    )
    momentum: float = option(float, 0.9, "Momentum of SGD.", low=0, high=1)
    weight_decay: float = option(
        float, 0.0, "L2 penalty: weight_decay × θ is added to the direction, as in torch.optim.", low=0
    )


class ParameterVector(Protocol):
    """The part of `FlatParameters` that the optimizer uses."""

    theta: nn.Parameter
    slices_by_name: dict[str, slice]
    idle_names: list[str]


class FlatOptimizer(Stateful):
    """Updates θ with torch's functional optimizers, because constructing a `torch.optim` class imports the compiler."""

    constants = frozenset({"_parameters", "_algorithm", "_lr", "_momentum", "_weight_decay"})

    def __init__(self, parameters: ParameterVector, options: OptimizerOptions) -> None:
        self._parameters = parameters
        self._algorithm = options.optimizer
        self._lr = options.lr
        self._momentum = options.momentum
        self._weight_decay = options.weight_decay
        moment_count = 2 if self._algorithm == "adam" else 1
        self.moments = [torch.zeros_like(parameters.theta) for _ in range(moment_count)]
        # There is one count for each parameter. They differ only if some parameters were idle in earlier steps.
        self.step_counts = [0] * len(parameters.slices_by_name)

    def step(self, direction: Tensor) -> None:
        """Update θ with `direction`, of shape (parameter_count,), as the gradient. Idle parameters are skipped."""
        parameters = self._parameters
        direction = direction.detach().to(parameters.theta)
        if not parameters.idle_names and len(set(self.step_counts)) == 1:
            self._update_slice(slice(None), direction, self.step_counts[0])
            self.step_counts = [count + 1 for count in self.step_counts]
            return
        for index, (name, columns) in enumerate(parameters.slices_by_name.items()):
            if name not in parameters.idle_names:
                self._update_slice(columns, direction[columns], self.step_counts[index])
                self.step_counts[index] += 1

    def _update_slice(self, columns: slice, direction: Tensor, step_count: int) -> None:
        theta = self._parameters.theta.data[columns]
        moments = [moment[columns] for moment in self.moments]
        if self._algorithm == "adam":
            adam(
                params=[theta],
                grads=[direction],
                exp_avgs=[moments[0]],
                exp_avg_sqs=[moments[1]],
                max_exp_avg_sqs=[],
                state_steps=[torch.tensor(float(step_count), device="cpu")],
                lr=self._lr,
                weight_decay=self._weight_decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                foreach=False,
            )
        else:
            sgd(
                params=[theta],
                d_p_list=[direction],
                momentum_buffer_list=[moments[0]],
                lr=self._lr,
                weight_decay=self._weight_decay,
                momentum=self._momentum,
                dampening=0,
                nesterov=self._algorithm == "nesterov",
                maximize=False,
                foreach=False,
            )
