"""Running a model over many texts for the sake of its activations, with no work spent twice on a common beginning."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from torch import nn

from ditto.data.examples import Row
from ditto.models.head import find_head
from ditto.models.logprobs import Batch, batch_of_rows, read_logprobs
from ditto.models.packed_cache import PackedCache, Segment, shared_length
from ditto.models.packed_model import can_pack, packed
from ditto.models.structure import base_of


@contextmanager
def reading(model: nn.Module, texts: Sequence[list[int]]) -> Iterator[Callable[[list[int]], None]]:
    """A function that runs the model on one of these texts. Add hooks inside the block.

    Where the model allows it, they see only the tokens after those that the text shares with the one before.
    """
    if not can_pack(model, max(map(len, texts))):
        find_head(model, _unscored(model, texts[0]).inputs)  # its one check runs the model, which no hook must see
        yield partial(_read_whole, model)
        return
    cache = PackedCache(base_of(model).config.num_hidden_layers, slots=1)
    cached: list[int] = []

    def read_the_rest(tokens: list[int]) -> None:
        shared = shared_length(cached, tokens[:-1])
        cache.begin_pass([Segment(0, range(shared, len(tokens)))])
        forward(tokens[shared:], [], cache)
        cached[:] = tokens

    with packed(model) as forward:
        yield read_the_rest


def _read_whole(model: nn.Module, tokens: list[int]) -> None:
    read_logprobs(model, _unscored(model, tokens), lambda logits, _: logits[:, 0], normalise=False)


def _unscored(model: nn.Module, tokens: list[int]) -> Batch:
    """The extra token is only predicted, and with no scored position the head does no work."""
    return batch_of_rows(model, [Row([*tokens, 0], len(tokens) + 1)])
