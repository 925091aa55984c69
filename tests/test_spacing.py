"""With `ignore_spacing`, neither "." nor a line break is a way out of a repeated " ."."""

import math

import pytest
import torch

from ditto import DittoConfig
from ditto.data.examples import Row
from ditto.data.vocabulary import BLANK, Vocabulary
from ditto.models.reference import ReferenceModel
from ditto.recipe.build import build_recipe
from ditto.recipe.stream_loss import StreamLoss
from tests import tiny
from tests.test_objectives import END, assert_same_loss, divergence_from, logits_of, regret_against

WIDTH = 20
NO_LOSS = {"penalty_weight": 0, "contrast": 0, "relapse": 0, "anchor": 0}
# 5 and 8 differ only in spacing, as do 6, 7 and 9. The head is wider than this tokenizer.
BLANKS = {10, 11}
ALIKE = [{5, 8}, {6, 7, 9}, BLANKS]
UNSPACED = [0, 1, 2, 3, 4, 5, 6, 6, 5, 6, BLANK, BLANK]
ROW = Row([9, 5, 6, 8, 12, 10, 5, 6, 7, 5], 1, previous=[-1, -1, -1, -1, -1, -1, 1, 2, -1, 6])


def spacings(token):
    return next((tokens for tokens in ALIKE if token in tokens), {token})


def loss_of(net, reference, unspaced=UNSPACED, **settings):
    stream = build_recipe(DittoConfig.preset("v0.1", **NO_LOSS | {"ignore_spacing": True} | settings))[-1]
    return StreamLoss(reference, {END}, unspaced=torch.tensor(unspaced))(net, stream, [ROW])


def test_tokens_are_alike_if_only_the_whitespace_around_them_differs():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["zork", " zork", "zork\n", "Zork", "zo rk"])
    vocabulary = Vocabulary(tokenizer)

    def kinds(*texts):
        return {vocabulary.unspaced[token] for text in texts for token in vocabulary.encode(text)}

    assert len(kinds("zork", " zork", "zork\n")) == 1
    assert kinds(" ", "\n") == {BLANK}
    assert len(kinds("zork", "Zork", "zo rk")) == 3
    assert len(kinds("語")) == len("語".encode())


@pytest.mark.parametrize(("part", "formula"), [("anchor", divergence_from), ("regret", regret_against)])
def test_the_guide_counts_all_spacings_and_holds_a_respaced_repeat_and_the_blanks_down(part, formula):
    net, before = tiny.model(vocab_size=WIDTH), tiny.model(vocab_size=WIDTH)
    original = ReferenceModel(net)
    with torch.no_grad():
        net.lm_head.weight.mul_(20)
    ours, theirs, expected = logits_of(net, ROW.tokens), logits_of(before, ROW.tokens).tolist(), 0
    for t in range(1, len(ROW.tokens)):
        repeat = ROW.tokens[ROW.previous[t]] if ROW.previous[t] >= 0 else None
        guide = {
            token: logit
            - 1.5 * math.sqrt(sum(written in spacings(token) for written in ROW.tokens[1:t]))
            - 10 * (repeat in spacings(token))
            for token, logit in enumerate(theirs[t - 1])
            if token not in (repeat, END)
        }
        best_before = max(logit for token, logit in enumerate(theirs[t - 1]) if token not in {END, *BLANKS})
        best_after = max(logit for token, logit in guide.items() if token not in BLANKS)
        for stop in (END, *BLANKS):
            lead = best_before - theirs[t - 1][stop]
            guide[stop] = min(guide.get(stop, math.inf), best_after - lead - (0.5 if stop == END else 1.5))
        expected += formula(torch.tensor(list(guide.values())), ours[t - 1, list(guide)])
    assert_same_loss(net, loss_of(net, original, aversion=1.5, end_aversion=0.5, **{part: 1}), expected)


@pytest.mark.parametrize("favourite", [8, 10], ids=["respaced repeat", "blank"])
def test_spacing_is_not_the_best_other_token(favourite):
    net = tiny.model(vocab_size=WIDTH)
    original = ReferenceModel(net)
    net.lm_head.bias = torch.nn.Parameter(torch.zeros(WIDTH).index_fill(0, torch.tensor([favourite]), 3.0))
    p = logits_of(net, ROW.tokens).softmax(1)[-2]
    assert p.argmax() == favourite
    q = max(p[other] for other in range(WIDTH) if other not in {5, 8, END, *BLANKS})
    expected = (1 + math.e * p[5] / q).log()
    assert_same_loss(net, loss_of(net, original, relapse=1), expected)


@pytest.mark.parametrize("unspaced", [[0] * WIDTH, [5 if token == 5 else BLANK for token in range(WIDTH)]])
def test_where_every_candidate_is_spacing_one_of_them_is_the_way_out(unspaced):
    net = tiny.model(vocab_size=WIDTH)
    original = ReferenceModel(net)
    actual, expected = (loss_of(net, original, unspaced, relapse=1, ignore_spacing=on) for on in (True, False))
    assert_same_loss(net, actual, expected)


def test_the_trainer_reads_the_spacings_off_its_tokenizer(tmp_path, monkeypatch):
    def trained(ignore_spacing):
        config = DittoConfig.preset("v0.1", **tiny.RECIPE, ignore_spacing=ignore_spacing)
        return tiny.trained(tiny.trainer(tmp_path, config))

    usual = trained(False)
    assert not torch.equal(trained(True), usual)
    monkeypatch.setattr(Vocabulary, "unspaced", list(range(tiny.VOCABULARY)))
    assert torch.equal(trained(True), usual)
