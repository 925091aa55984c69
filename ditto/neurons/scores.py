"""Δ_n: how much more each neuron fires after a loop's onset than before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ditto.data.examples import Row
from ditto.models.head import find_head
from ditto.models.logprobs import batch_of_rows, first_predicted, read_logprobs
from ditto.neurons.looping_texts import Text
from ditto.neurons.sites import NeuronSites
from ditto.storage import Json

_BATCH_ROWS = 8


@dataclass(frozen=True)
class Traces:
    """For each layer, offsets × neurons: mean activations from `window` tokens before the onset to as many after."""

    layers: list[Tensor]

    @property
    def deltas(self) -> list[Tensor]:
        """For each layer, Δ_n as (neurons,)."""
        return [after.mean(0) - before.mean(0) for before, after in (layer.chunk(2) for layer in self.layers)]

    def top(self, count: int) -> list[Json]:
        """The neurons with the highest Δ_n, highest first."""
        return highest(self.deltas, count, "delta")

    def of(self, neurons: Iterable[Json]) -> list[Json]:
        return [
            {"layer": n["layer"], "index": n["index"], "values": self.layers[n["layer"]][:, n["index"]].tolist()}
            for n in neurons
        ]


def highest(scores: Sequence[Tensor], count: int, name: str) -> list[Json]:
    """From each layer's scores, (neurons,), the best neurons first, each with its score under `name`."""
    places = [(layer, index) for layer, values in enumerate(scores) for index in range(len(values))]
    values, order = torch.cat(list(scores)).sort(descending=True, stable=True)
    return [
        {"layer": places[at][0], "index": places[at][1], name: value}
        for at, value in zip(order[:count].tolist(), values[:count].tolist(), strict=True)
    ]


def mean_traces(model: nn.Module, texts: Sequence[Text], window: int, module: str | None = None) -> Traces:
    """By running sums, so memory does not grow with the number of texts. Nothing after the window is computed."""
    sites = NeuronSites(model, module)
    sums: dict[int, Tensor] = {}
    # A decoder's start token moves its inputs one position on.
    shift = 1 - first_predicted(model)
    ordered = sorted(texts, key=lambda text: text.onset)
    for start in range(0, len(ordered), _BATCH_ROWS):
        part = ordered[start : start + _BATCH_ROWS]
        # The extra token is only predicted, and with no scored position the head does no work.
        rows = [Row([*text.tokens[: text.onset + window], 0], text.onset + window + 1, text.source) for text in part]
        columns = torch.tensor([text.onset + shift for text in part])[:, None] + torch.arange(-window, window)
        batch = batch_of_rows(model, rows)
        find_head(model, batch.inputs)  # its one check runs the model, which must not be counted

        def add(layer: int, activations: Tensor, _: Tensor, columns: Tensor = columns) -> None:
            picked = activations[torch.arange(len(columns))[:, None], columns]
            sums[layer] = sums.get(layer, 0) + picked.float().sum(0).cpu().double()

        with sites.visiting(add):
            read_logprobs(model, batch, lambda logits, _: logits[:, 0], normalise=False)
    return Traces([(sums[layer] / len(texts)).float() for layer in sorted(sums)])
