"""T3A (Iwasawa and Matsuo, 2021)."""

from typing import TypedDict, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paretotta.methods.adapter import BuiltInAdapter
from paretotta.methods.errors import MethodError
from paretotta.methods.registry.options import option
from paretotta.methods.step.losses import entropy


class SupportSet(TypedDict):
    """The supports of all classes. It is a dict, because state dicts must load with `weights_only=True`."""

    features: Tensor  # The features have unit norm, and shape (support_count, feature_count).
    labels: Tensor
    entropies: Tensor


class T3A(BuiltInAdapter):
    """Class templates from the features of the lowest-entropy images."""

    cost = 1
    updates_parameters = False
    supports: int = option(int, 100, "The features that T3A keeps of each class.", low=1)

    support_set: SupportSet | None = None

    @torch.no_grad()
    def step(self, images: Tensor) -> Tensor:
        features, classifier = self._extract_features(images)
        if self.support_set is None:
            self._add_supports(classifier.weight, classifier)
        self._add_supports(features, classifier)
        templates = self._compute_templates(classifier.out_features)
        return features.to(templates) @ templates.T

    @torch.no_grad()
    def export(self) -> nn.Module:
        """Export the model with the templates as its classifier's weight."""
        model = super().export()
        if self.support_set is not None:
            classifier = cast(nn.Linear, model.get_submodule(str(self._model_runner.inspection.classifier_name)))
            classifier.weight.copy_(self._compute_templates(classifier.out_features))
            if classifier.bias is not None:
                classifier.bias.zero_()
        return model

    def _extract_features(self, images: Tensor) -> tuple[Tensor, nn.Linear]:
        """Return the classifier's input for `images`, and the classifier."""
        forward = self._eager_runner.create_forward()
        logits = forward(images)
        classifier = forward.classifier
        if classifier.out_features != logits.shape[1]:
            raise MethodError(
                f"T3A replaces the whole classifier, so it must score all {classifier.out_features} outputs, got "
                f"{logits.shape[1]}. Set outputs: all."
            )
        return forward.features(logits).to(classifier.weight), classifier

    def _add_supports(self, features: Tensor, classifier: nn.Linear) -> None:
        """Add `features` to the support set, and retain the `supports` lowest-entropy entries of each class."""
        logits = classifier(features).to(torch.promote_types(features.dtype, torch.float32))
        features = F.normalize(features.to(logits), dim=1)
        labels = logits.argmax(1)
        entropies = entropy(logits)
        if self.support_set is not None:
            features = torch.cat([self.support_set["features"], features])
            labels = torch.cat([self.support_set["labels"], labels])
            entropies = torch.cat([self.support_set["entropies"], entropies])
        entropy_order = entropies.argsort(stable=True)
        order = entropy_order[labels[entropy_order].argsort(stable=True)]
        rank_in_class = torch.arange(len(order), device=order.device) - torch.searchsorted(labels[order], labels[order])
        indices = order[rank_in_class < self.supports]
        self.support_set = SupportSet(features=features[indices], labels=labels[indices], entropies=entropies[indices])

    def _compute_templates(self, class_count: int) -> Tensor:
        assert self.support_set
        features = self.support_set["features"]
        class_sums = features.new_zeros(class_count, features.shape[1]).index_add_(
            0, self.support_set["labels"], features
        )
        return F.normalize(class_sums, dim=1)

    @torch.no_grad()
    def _validate_model(self, images: Tensor) -> None:
        with self._model_runner.private_model.roll_back_mutations():
            self._extract_features(images)
