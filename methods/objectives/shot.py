"""SHOT's information maximization (Liang et al., 2020), online as in the code of LAME."""

from torch import Tensor

from paretotta.methods.forward import Forward
from paretotta.methods.objective import Objective
from paretotta.methods.step.losses import entropy


class Shot(Objective):
    """Entropy of each sample, minus that of the batch's mean prediction."""

    def losses(self, images: Tensor, logits: Tensor, forward: Forward) -> tuple[Tensor, None]:
        return entropy(logits), None

    def batch_loss(self, images: Tensor, logits: Tensor, forward: Forward) -> Tensor:
        mean_probabilities = logits.softmax(1).mean(0)
        return (mean_probabilities * (mean_probabilities + 1e-10).log()).sum()
