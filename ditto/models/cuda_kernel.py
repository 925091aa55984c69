"""cut-cross-entropy in place of the chunked head, where it is installed, agrees with it and measures faster."""

import logging
import time
from collections.abc import Callable
from importlib.util import find_spec
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ditto.models.chunked_loss import ChunkedLoss, Objective, in_compute_type
from ditto.models.head import Head

logger = logging.getLogger(__name__)

_TIMED_RUNS = 3
_TOLERANCE = 0.03

_wins: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


def fastest_loss(head: Head, hidden: Tensor, candidates: Tensor, objective: Objective) -> Tensor:
    """The objective over `hidden`, tokens × width. The first batch that the kernel could serve decides."""
    layer = head.layer
    is_plain = layer.bias is None and head.scale == 1 and not hasattr(head.owner, "final_logits_bias")
    if is_plain and candidates.shape[1] == 1 and len(hidden) and _is_available(hidden):
        if layer not in _wins:
            _wins[layer] = _wins_a_trial(head, hidden, candidates)
        if _wins[layer]:
            return _by_kernel(head, hidden, layer.weight, candidates, objective)
    return _by_chunks(head, hidden, layer.weight, candidates, objective)


def _is_available(hidden: Tensor) -> bool:
    """Whether the kernel could run on `hidden`, (tokens, width)."""
    # Its backward pass needs half precision, and its sums are in no fixed order.
    is_half = torch.is_autocast_enabled("cuda") or hidden.dtype != torch.float32
    allowed = hidden.is_cuda and is_half and not torch.are_deterministic_algorithms_enabled()
    return allowed and find_spec("cut_cross_entropy") is not None


def _by_chunks(head: Head, hidden: Tensor, weight: Tensor, candidates: Tensor, objective: Objective) -> Tensor:
    """The scalar objective, by our own head. `candidates` is (tokens, k)."""
    loss: Tensor = ChunkedLoss.apply(hidden, weight, head.layer.bias, head, candidates, objective)
    return loss


def _by_kernel(head: Head, hidden: Tensor, weight: Tensor, candidates: Tensor, objective: Objective) -> Tensor:
    """The scalar objective, by the kernel. `candidates` is (tokens, 1)."""
    from cut_cross_entropy import linear_cross_entropy

    # By default it skips small gradients, and ours are exact.
    exactly = {"softcap": head.cap, "reduction": "none", "filter_eps": None}
    logprobs = -linear_cross_entropy(*in_compute_type(hidden, weight), candidates[:, 0], **exactly).float()[:, None]
    return objective(logprobs, slice(0, len(logprobs)), logprobs.detach())


def _wins_a_trial(head: Head, hidden: Tensor, candidates: Tensor) -> bool:
    """Whether the kernel is faster on `hidden`, (tokens, width), and gives the same gradient."""

    def trial(way: Callable[..., Tensor]) -> tuple[float, Tensor]:
        seconds = []
        for _ in range(_TIMED_RUNS):
            states = hidden.detach().requires_grad_()
            weight = head.layer.weight.detach().requires_grad_(head.layer.weight.requires_grad)
            began = time.perf_counter()
            loss = way(head, states, weight, candidates, lambda logprobs, *_: logprobs.sum())
            gradient = torch.autograd.grad(loss, [t for t in (states, weight) if t.requires_grad])[0].float().cpu()
            seconds.append(time.perf_counter() - began)
        return min(seconds), gradient

    ours, expected = trial(_by_chunks)
    try:
        theirs, gradient = trial(_by_kernel)
    except Exception as error:  # Triton fails in many ways on a GPU that it does not support
        logger.warning("cut-cross-entropy does not run here (%s), so it is not used.", error)
        return False
    return theirs < ours and bool((gradient - expected).norm() <= _TOLERANCE * expected.norm())
