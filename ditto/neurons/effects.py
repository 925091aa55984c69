"""How much each neuron does for a loop. Δ_n shows only that it fires during one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ditto.data.examples import Row
from ditto.models.head import logits_in
from ditto.models.logprobs import batch_of_rows, first_predicted
from ditto.models.structure import evaluating, unwrap
from ditto.neurons.looping_texts import Text
from ditto.neurons.sites import NeuronSites


def mean_effects(model: nn.Module, texts: Sequence[Text], window: int, module: str | None = None) -> list[Tensor]:
    """For each layer, (neurons,): gradient × activation, summed over a text's positions and averaged over the texts.

    The gradient is that of the mean log-odds of the `window` tokens after the onset, less that of as many before it.
    So a neuron that makes the model surer of any token scores nothing.
    """
    sites = NeuronSites(model, module)
    gains: dict[int, Tensor] = {}

    def amplify(layer: int, activations: Tensor, _: Tensor) -> Tensor:
        if layer not in gains:
            gains[layer] = torch.ones(activations.shape[2], device=activations.device, requires_grad=True)
        return activations * gains[layer].to(activations.dtype)

    with evaluating(model), torch.enable_grad(), sites.visiting(amplify):
        for text in texts:
            before, after = _log_odds(model, text, window).chunk(2)
            ((after.mean() - before.mean()) / len(texts)).backward(inputs=list(gains.values()))
    return [torch.as_tensor(gains[layer].grad).cpu() for layer in sorted(gains)]


def _log_odds(model: nn.Module, text: Text, window: int) -> Tensor:
    """Of the tokens that the inputs within `window` of the onset predict, as (2 × window,)."""
    tokens = text.tokens[: text.onset + window + 1]
    inputs = batch_of_rows(model, [Row(tokens, len(tokens), text.source)]).inputs
    first = len(tokens) - 2 * window - first_predicted(model)
    logits = logits_in(unwrap(model)(**inputs))[0, first : first + 2 * window].float()
    targets = torch.tensor(tokens[-2 * window :], device=logits.device)[:, None]
    return logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).logsumexp(1)
