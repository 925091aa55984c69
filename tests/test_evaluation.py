"""The harm checks, and that the verdict cannot be fooled."""

import math
from dataclasses import replace

import pytest
import torch

from ditto.data.examples import Example, Row
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.checks.copying import copying
from ditto.evaluation.checks.fluency import surprise
from ditto.evaluation.checks.perplexity import perplexity
from ditto.evaluation.evaluator import Evaluator
from ditto.evaluation.verdict import verdict
from ditto.generation.decoding import Decoding
from tests import tiny

VOCABULARY = Vocabulary(tiny.tokenizer())
BEFORE = {"loop_rate": 0.98, "rep_4": 0.77, "copy_quotation": 0.96, "surprise": 2.2, "perplexity": 89, "length": 100}
CURED = {**BEFORE, "loop_rate": 0.02, "rep_4": 0.09, "perplexity": 71}


def test_perplexity_and_surprise_part_repeated_tokens_from_new_ones():
    net, tokens = tiny.looping_model(), [5, 6, 7, 5, 6, 7, 8]
    losses = -net(torch.tensor([tokens])).logits[0, :-1].log_softmax(1)[range(6), tokens[1:]].detach()
    result = perplexity(net, [Example.plain(tokens)])
    for name, chosen in (("perplexity", range(6)), ("perplexity_repeated", [3, 4]), ("perplexity_new", [0, 1, 2, 5])):
        assert result[name].value == pytest.approx(math.exp(losses[chosen].mean()), rel=1e-4)
    assert surprise(net, [Row(tokens, 3)]).value == pytest.approx(losses[[2, 5]].mean().item(), rel=1e-4)


def test_copying_is_measured_under_the_decoding_fix():
    oracle = tiny.model()

    def copy_by_induction(_, __, inputs, output):
        for row, tokens in enumerate(inputs["input_ids"].tolist()):
            followers = {}
            for at in range(2, len(tokens)):
                followers[tokens[at - 2], tokens[at - 1]] = tokens[at]
                output["logits"][row, at, followers.get((tokens[at - 1], tokens[at]), 0)] += 99

    oracle.register_forward_hook(copy_by_induction, with_kwargs=True)
    free, blocked = (copying(oracle, VOCABULARY, [], Decoding(no_repeat_ngram_size=size)) for size in (0, 3))
    assert min(estimate.value for estimate in free.values()) > 0.7
    assert max(estimate.value for estimate in blocked.values()) == 0


@pytest.mark.parametrize("harm", [{}, {"surprise": 3.7}, {"copy_quotation": 0.40}, {"length": 3}, {"perplexity": 135}])
def test_the_verdict_names_what_got_worse(harm):
    result = verdict(BEFORE, {**CURED, **harm})
    assert (result["cured"], result["harms"]) == (True, list(harm))
    assert ("Materially worse" in result["text"]) == bool(harm)


def test_silence_is_no_cure():
    examples = [Example.plain(row["input_ids"]) for row in tiny.rows()]
    evaluator, silent = Evaluator(VOCABULARY, {2}, examples, replace(tiny.EVALUATION, prompts=3)), tiny.model("phi")
    silent.lm_head.bias.data[2] = 99
    before, after = evaluator.measure(tiny.looping_model()), evaluator.measure(silent)
    assert (before["rep_4"] > 0.8, after["rep_4"], after["early_end"]) == (True, 0, 1)
    assert {"length", "early_end"} <= set(verdict(before, after)["harms"])
