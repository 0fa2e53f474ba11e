"""Per-sample losses that several methods share."""

from torch import Tensor


def compute_log_probabilities(logits: Tensor) -> Tensor:
    """Compute the log-softmax over the classes, clamped so that a class with probability 0 adds 0 to a sum, not NaN.

    Args:
        logits: Model output of shape (batch_size, class_count).

    Returns:
        Finite log-probabilities of the same shape.
    """
    return logits.log_softmax(1).clamp_min(-1e4)


def entropy(logits: Tensor) -> Tensor:
    """Compute the Shannon entropy of each sample's softmax distribution.

    Args:
        logits: Model output of shape (batch_size, class_count). A logit of −inf is allowed.

    Returns:
        The entropies in nats, of shape (batch_size,). They are differentiable with respect to `logits`.
    """
    return -(logits.softmax(1) * compute_log_probabilities(logits)).sum(1)


def compute_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Compute each sample's cross-entropy against a soft target.

    Args:
        logits: Model output of shape (batch_size, class_count).
        target_logits: Logits of the target distribution, of the same shape.

    Returns:
        The losses, of shape (batch_size,).
    """
    return -(target_logits.softmax(1) * compute_log_probabilities(logits)).sum(1)


def compute_symmetric_cross_entropy(first_logits: Tensor, second_logits: Tensor) -> Tensor:
    """Compute the mean of each sample's cross-entropies in both directions.

    Args:
        first_logits: Logits of shape (batch_size, class_count).
        second_logits: Logits of the same shape.

    Returns:
        The losses, of shape (batch_size,).
    """
    return (compute_cross_entropy(first_logits, second_logits) + compute_cross_entropy(second_logits, first_logits)) / 2
