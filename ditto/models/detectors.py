"""Linear detectors: readings of a layer's input that are above 0 on some tokens, and well below it on all others."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

# What a false alarm on a task costs, beside a miss.
_TASK_COST = 100.0
_VARIANCE_COST = 0.05
_RIDGE = 0.03
_ITERATIONS = 40


@dataclass(frozen=True)
class Detector:
    """`weights` is (width,), and gives a logit. The smaller the `loss`, the clearer the layer sees the tokens."""

    weights: Tensor
    loss: float


class DetectorFit:
    """Logistic regression against `held` and `tasks`, the inputs at which nothing may fire, each as (tokens, width).

    Most layers have no bias, and none is needed: their inputs share a direction, whose reading is nearly `constant`.
    """

    def __init__(self, held: Tensor, tasks: Tensor) -> None:
        quiet = torch.cat([held, tasks])
        moment = (quiet.T @ quiet).double() / len(quiet)
        moment.diagonal().add_(_RIDGE * moment.diagonal().median() + torch.finfo().eps)
        self._whitening: Tensor = torch.linalg.inv(torch.linalg.cholesky(moment)).T.float()
        self._quiet, self._first_task = quiet @ self._whitening, len(held)
        self._mean: Tensor = self._quiet.mean(0)

    @property
    def constant(self) -> Tensor:
        """The weights, (width,), whose reading is closest to 1 at every token."""
        return self._whitening @ self._mean

    @torch.enable_grad()
    def detector(
        self, texts: Sequence[Tensor], false_alarm_cost: float, lookalikes: Tensor | None = None, caution: float = 0.0
    ) -> Detector:
        """For these inputs, each text's as (tokens, width). Every text counts the same, however many it has.

        `lookalikes` must not fire either, and are too few to count among the held ones. An alarm there costs `caution`.
        """
        marked = torch.cat(list(texts)).to(self._quiet) @ self._whitening
        shares = torch.cat([torch.full((len(text),), 1 / len(text) / len(texts)) for text in texts]).to(marked)
        alike = marked[:0] if lookalikes is None else lookalikes.to(marked) @ self._whitening
        weights = torch.zeros_like(self._mean, requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            alarms = softplus(self._quiet @ weights)
            variance = weights.square().sum() - (self._mean @ weights).square()
            false_alarms = false_alarm_cost * alarms.mean() + _TASK_COST * alarms[self._first_task :].mean()
            false_alarms += caution * softplus(alike @ weights).sum() / max(len(alike), 1)
            total: Tensor = softplus(-marked @ weights) @ shares + false_alarms + _VARIANCE_COST * variance
            total.backward()
            return total.detach()

        optimizer.step(loss)
        return Detector(self._whitening @ weights.detach(), loss().item())
