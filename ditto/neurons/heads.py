"""Attention heads that follow a loop: to the token that comes next (induction) or to the present one (self-finding)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ditto.data.examples import Row
from ditto.models.logprobs import batch_of_rows, first_predicted
from ditto.models.structure import base_of, evaluating, unwrap
from ditto.neurons.looping_texts import Text

_THRESHOLD = 0.5


def head_scores(model: nn.Module, texts: Sequence[Text], window: int) -> Tensor:
    """2 × layers × heads: the mean attention, from the onset on, to earlier copies of the next and present token."""
    base = base_of(model)
    usual = base.config._attn_implementation
    base.set_attn_implementation("eager")  # the fused kernels return no weights
    try:
        with evaluating(model):
            return sum((_scores_of(model, text, window) for text in texts), torch.zeros(())) / len(texts)
    finally:
        base.set_attn_implementation(usual)


def count_heads(scores: Tensor) -> dict[str, list[int]]:
    """From scores of shape (2, layers, heads), how many heads of each kind every layer has."""
    induction, self_finding = (scores > _THRESHOLD).sum(2).tolist()
    return {"induction": induction, "self_finding": self_finding}


def _scores_of(model: nn.Module, text: Text, window: int) -> Tensor:
    """One text's scores, as (2, layers, heads)."""
    tokens = torch.tensor(text.tokens[: text.onset + window + 1])
    inputs = batch_of_rows(model, [Row(tokens.tolist(), len(tokens), text.source)]).inputs
    output = unwrap(model)(**inputs, output_attentions=True)
    shift = 1 - first_predicted(model)
    # layers × heads × queries × keys, over the text's own tokens
    weights = torch.cat(output.get("decoder_attentions") or output["attentions"])[:, :, shift + text.onset :, shift:]
    queries = torch.arange(text.onset, len(tokens) - 1)
    is_earlier = torch.arange(len(tokens) - 1) < queries[:, None]
    targets = (is_earlier & (tokens[:-1] == tokens[queries + step, None]) for step in (1, 0))
    return torch.stack([(weights.float().cpu() * target).sum(3).mean(2) for target in targets])
