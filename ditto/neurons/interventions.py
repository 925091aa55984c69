"""Changing chosen neurons while a model runs. No hook outlives its `with` block, even after an error."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ditto.errors import DittoError
from ditto.models.structure import unwrap
from ditto.neurons.sites import NeuronSites

Neurons = Iterable[Mapping[str, Any] | tuple[int, int]]
Start = int | Sequence[int] | Tensor
# From the chosen neurons' activations, (..., neurons), to new ones of that shape.
Change = Callable[[Tensor], Tensor]


def deactivate(
    model: nn.Module, neurons: Neurons, *, start: Start = 0, module: str | None = None
) -> AbstractContextManager[None]:
    """Set the neurons to 0.

    Args:
        neurons: (layer, index) pairs, or the entries of a result's "neurons".
        start: the first input position to change, for all rows or for each. Padding is not counted.
        module: a pattern for the names of the activation modules, where they are not found by themselves.
    """
    return changing(model, neurons, torch.zeros_like, start, module)


def activate(
    model: nn.Module, neurons: Neurons, amount: float = 1.0, *, start: Start = 0, module: str | None = None
) -> AbstractContextManager[None]:
    """Add `amount` to the neurons. See `deactivate` for the other arguments."""
    return changing(model, neurons, lambda values: values + amount, start, module)


def scale(
    model: nn.Module, neurons: Neurons, factor: float, *, start: Start = 0, module: str | None = None
) -> AbstractContextManager[None]:
    """Multiply the neurons by `factor`. See `deactivate` for the other arguments."""
    return changing(model, neurons, lambda values: values * factor, start, module)


@contextmanager
def changing(model: nn.Module, neurons: Neurons, change: Change, start: Start, module: str | None) -> Iterator[None]:
    sites, starts = NeuronSites(model, module), torch.as_tensor(start).reshape(-1, 1)
    chosen = _by_layer(neurons, sites)

    def visit(layer: int, activations: Tensor, positions: Tensor) -> Tensor | None:
        if not (indices := chosen.get(layer)):
            return None
        if max(indices) >= activations.shape[2]:
            raise DittoError(f"There is no neuron {max(indices)} in layer {layer}, which has {activations.shape[2]}.")
        if len(starts) not in (1, len(positions)):
            raise DittoError(f"start has {len(starts)} positions for a batch of {len(positions)} rows.")
        values, changed = activations[..., indices], activations.clone()
        changed[..., indices] = torch.where(
            (positions >= starts.to(positions.device))[..., None], change(values), values
        )
        return changed

    with sites.visiting(visit):
        yield


@contextmanager
def changing_while_writing(model: nn.Module, neurons: Neurons, change: Change, module: str | None) -> Iterator[None]:
    """For `LocalGenerator`: only at the inputs that choose a token, so from each prompt's last on."""
    sites = NeuronSites(model, module)
    choosing: Any = None

    def note_choosing(_: nn.Module, arguments: Any, keywords: Any) -> None:
        nonlocal choosing
        rows, length = keywords.get("decoder_input_ids", keywords.get("input_ids")).shape
        wanted = keywords.get("logits_to_keep")
        choosing = (wanted if isinstance(wanted, Tensor) else torch.arange(1, rows + 1) * length - 1)[:, None]

    def apply(indices: Tensor, _: nn.Module, arguments: Any, output: Tensor) -> Tensor:
        by_token = output.flatten(0, -2)
        by_token[choosing, indices] = change(by_token[choosing, indices])
        return by_token.view_as(output)

    def packable(hook: Any) -> Any:
        hook.reads_packed_rows = True
        return hook

    with ExitStack() as hooks:
        hooks.enter_context(unwrap(model).register_forward_pre_hook(packable(note_choosing), with_kwargs=True))
        for layer, indices in _by_layer(neurons, sites).items():
            hook = packable(partial(apply, torch.tensor(indices)))
            hooks.enter_context(sites.modules[layer].register_forward_hook(hook))
        yield


def _by_layer(neurons: Neurons, sites: NeuronSites) -> dict[int, list[int]]:
    chosen: dict[int, list[int]] = defaultdict(list)
    for neuron in neurons:
        layer, index = (neuron["layer"], neuron["index"]) if isinstance(neuron, Mapping) else neuron
        if not 0 <= layer < len(sites.modules) or index < 0:
            raise DittoError(f"There is no neuron {index} in layer {layer}: the model has {len(sites.modules)} layers.")
        chosen[int(layer)].append(int(index))
    return chosen
