"""Each loss against a plain loop written from its formula."""

import math
from collections import Counter
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ditto import DittoConfig, DittoError, ditto_loss
from ditto.data.collator import Collator
from ditto.data.examples import Example, Row
from ditto.models.logprobs import batch_of_labels
from ditto.models.reference import ReferenceModel
from ditto.recipe.build import build_recipe
from ditto.recipe.stream_loss import StreamLoss
from ditto.recipe.token_usage import TokenUsage
from tests import tiny

END = 2
FORMULAS = {
    "abs": lambda gap: -torch.log(1 - gap.abs()),
    "clip": lambda gap: -torch.log(1 - gap.clamp(min=0)),
    "mse": lambda gap: gap**2,
}


@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from(list(FORMULAS)))
def test_ditto_loss_and_gradient_equal_a_plain_loop(seed, decay, variant):
    torch.manual_seed(seed)
    logprobs = torch.rand(2, 7, dtype=torch.float64).log().requires_grad_()
    previous = (torch.arange(7) - torch.randint(1, 4, (2, 1))).clamp(min=-1)
    terms = [
        FORMULAS[variant](logprobs[b, t].exp() - decay * logprobs[b, previous[b, t]].exp().item())
        for b in range(2)
        for t in range(7)
        if previous[b, t] >= 0
    ]
    expected, actual = sum(terms) / len(terms), ditto_loss(logprobs, previous, decay, variant=variant)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logprobs) for loss in (actual, expected)))


def test_no_gradient_reaches_the_earlier_copy():
    logprobs = torch.tensor([[0.5, 0.9]]).log().requires_grad_()
    ditto_loss(logprobs, torch.tensor([[-1, 0]])).backward()
    assert logprobs.grad[0, 0] == 0
    assert logprobs.grad[0, 1] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("decay", [0, 0.5, 1])
def test_ditto_loss_is_finite_at_certainty(dtype, decay):
    logprobs = torch.tensor([[-math.inf, 0, 0, -math.inf]], dtype=dtype, requires_grad=True)
    loss = ditto_loss(logprobs, torch.tensor([[-1, 0, 1, 2]]), decay)
    loss.backward()
    assert loss.isfinite()
    assert logprobs.grad.isfinite().all()


def test_ditto_loss_with_no_repeat_is_a_differentiable_zero():
    loss = ditto_loss(torch.zeros(1, 3, requires_grad=True), torch.full((1, 3), -1))
    assert (loss.item(), loss.requires_grad) == (0, True)


@pytest.mark.parametrize(("previous", "decay"), [([[-1]], 0.5), ([[-1, 2]], 0.5), ([[-1, -2]], 0.5), ([[-1, 0]], 1.5)])
def test_ditto_loss_refuses_bad_input(previous, decay):
    with pytest.raises(DittoError):
        ditto_loss(torch.zeros(1, 2), torch.tensor(previous), decay)


def logits_of(net, tokens):
    """Row t predicts token t + 1."""
    return net(torch.tensor([tokens])).logits[0]


DATA, COPY_ROWS, PENALTY_ROWS = 0, 1, -1


def loss_of(config, stream, net, rows, reference=None, usage=None):
    return StreamLoss(reference, {END}, usage=usage or TokenUsage())(net, build_recipe(config)[stream], rows)


def assert_same_loss(net, actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(loss, list(net.parameters())) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["ul_token", "scalegrad"])
def test_token_level_rivals_equal_their_formulas(method):
    net, rows = tiny.looping_model(), [[5, 6, 7, 6, 8, 7, 7], [9, 6, 9, 9]]
    expected = 0
    for tokens in rows:
        for t, logits in enumerate(logits_of(net, tokens)[:-1]):
            target, earlier = tokens[t + 1], set(tokens[1 : t + 1])
            if method == "ul_token":
                p = logits.softmax(0)
                expected += -p[target].log() - sum((1 - p[c]).clamp(min=1e-5).log() for c in earlier - {target})
            else:
                bonus = torch.tensor([0 if token in earlier else math.log(0.2) for token in range(len(logits))])
                expected += -(logits + bonus).log_softmax(0)[target]
    batch = batch_of_labels(net, Collator(0)([{"input_ids": tokens} for tokens in rows]), trim=True)
    assert_same_loss(net, loss_of(DittoConfig.preset(method), DATA, net, batch), expected)


@given(st.lists(st.lists(st.integers(3, 5), min_size=2, max_size=9), min_size=1, max_size=3))
def test_calibration_is_the_log_loss_on_whether_the_data_repeats_a_bigram(rows):
    net, expected = tiny.model(vocab_size=20), 0
    for tokens in rows:
        bigrams = list(pairwise(tokens))
        for t, logits in enumerate(logits_of(net, tokens)[:-1]):
            p, repeats = logits.softmax(0), bigrams[t] in bigrams[:t]
            alike = [token for token in range(20) if ((tokens[t], token) in bigrams[:t]) == repeats]
            expected -= 2 * p[tokens[t + 1]].log() + 3 * p[alike].sum().log()
    batch = batch_of_labels(net, Collator(0)([{"input_ids": tokens} for tokens in rows]), trim=True)
    config = DittoConfig.preset("prose", data_weight=2, calibration=3)
    assert_same_loss(net, loss_of(config, DATA, net, batch), expected)


# In the second row the model was steered: at position 4 it wanted the token of position 2.
PENALISED = [
    Row([9, 5, 6, 5, 6, 5], 1, previous=[-1, -1, -1, 1, 2, 3]),
    Row([7, 8, 8, 9, 6], 2, previous=[-1, -1, -1, -1, 2]),
]


@pytest.mark.parametrize("preset", ["paper", "ul_token_seq"])
def test_penalty_rows_equal_their_formulas(preset):
    net, expected = tiny.looping_model(), 0
    for row in PENALISED:
        p = logits_of(net, row.tokens).softmax(1)
        for t, earlier in enumerate(row.previous):
            if earlier >= 0:
                token = row.tokens[earlier]
                target = 0.5 * p[earlier - 1, token].item() if preset == "paper" else 0
                expected += -(1 - (p[t - 1, token] - target).abs()).log()
    assert_same_loss(net, loss_of(DittoConfig.preset(preset), PENALTY_ROWS, net, PENALISED), expected)


def divergence_from(guide, logits):
    return (guide.softmax(0) * (guide.log_softmax(0) - logits.log_softmax(0))).sum()


def regret_against(guide, logits):
    squared = logits.softmax(0) ** 2
    return sum(
        chance / squared.sum() * min(max(guide) - logit, 6) for chance, logit in zip(squared, guide, strict=True)
    )


@pytest.mark.parametrize(("look_back", "end_aversion", "overuse"), [(None, 0, 0), (2, 6.5, 0), (2, 0, 1.2)])
@pytest.mark.parametrize(("part", "formula"), [("anchor", divergence_from), ("regret", regret_against)])
def test_the_guide_is_the_averse_original_without_the_penalised_token(part, formula, look_back, end_aversion, overuse):
    net, before = tiny.model(vocab_size=20), tiny.model(vocab_size=20)
    original = ReferenceModel(net)
    with torch.no_grad():
        net.lm_head.weight.mul_(20)
    # As much of the data would hold 20 of token 4, and 60 of token 5. Each count is smoothed by 10.
    usage = TokenUsage(mined=Counter({3: 50, 4: 30}), data=Counter({4: 10, 5: 30}))
    expected, ratios = 0, {3: 60 / 10, 4: 40 / 30, 5: 10 / 70}
    for row in PENALISED:
        ours, theirs = logits_of(net, row.tokens), logits_of(before, row.tokens).detach()
        for t in range(row.start, len(row.tokens)):
            kept = [token for token in range(20) if row.previous[t] < 0 or token != row.tokens[row.previous[t]]]
            written = row.tokens[row.start : t][-(look_back or t) :]
            shift = torch.tensor([-1.5 * math.sqrt(written.count(token)) for token in kept])
            shift -= overuse * torch.tensor([math.log(ratios.get(token, 1)) for token in kept])
            logits = dict(zip(kept, (theirs[t - 1, kept] + shift).tolist(), strict=True))
            lead = max(logit for token, logit in enumerate(theirs[t - 1]) if token != END) - theirs[t - 1, END]
            logits[END] = max(logit for token, logit in logits.items() if token != END) - lead - end_aversion
            expected += formula(torch.tensor(list(logits.values())), ours[t - 1, kept])
    weights = {"penalty_weight": 0, "contrast": 0, "relapse": 0, "anchor": 0, part: 1}
    guide = {"aversion": 1.5, "aversion_tokens": look_back, "end_aversion": end_aversion, "overuse_aversion": overuse}
    config = DittoConfig.preset("v0.1", **weights, **guide)
    assert_same_loss(net, loss_of(config, PENALTY_ROWS, net, PENALISED, original, usage), expected)


def test_usage_counts_neither_prompts_nor_written_repeats():
    usage = TokenUsage()
    usage.count(PENALISED, [Example([3, 4, 4, 5], [False, True, True, True])])
    assert usage == TokenUsage(mined=Counter([5, 6, 8, 9, 6]), data=Counter([4, 4, 5]))


def test_with_no_data_to_compare_no_token_is_overused():
    assert TokenUsage(mined=Counter({3: 50})).overuse(torch.tensor([[3, 4]])).tolist() == [[0, 0]]


def test_data_that_is_not_learnt_is_held_by_the_kl_from_the_original():
    net, tokens = tiny.model(vocab_size=20), [5, 6, 7, 6, 7]
    original, theirs = ReferenceModel(net), logits_of(net, tokens)[:-1].detach().softmax(1)
    with torch.no_grad():
        net.lm_head.weight.mul_(20)
    expected = (theirs * (theirs.log() - logits_of(net, tokens)[:-1].log_softmax(1))).sum()
    batch = batch_of_labels(net, Collator(0)([{"input_ids": tokens}]), trim=True)
    config = DittoConfig.preset("v0.1", learn_data=False, calibration=3)
    assert_same_loss(net, loss_of(config, DATA, net, batch, original), expected)


@pytest.mark.parametrize("lifts", [False, True])
def test_contrast_and_relapse_are_the_repeats_odds_against_the_best_other_token(lifts):
    net, expected = tiny.model(vocab_size=20, initializer_range=0.5), 0
    for row in PENALISED:
        p = logits_of(net, row.tokens).softmax(1)
        for t, earlier in enumerate(row.previous):
            if earlier >= 0:
                token = row.tokens[earlier]
                best_other = max(p[t - 1, other] for other in range(20) if other not in (token, END))
                if row.previous[earlier] >= 0:
                    expected += 5 * (1 + math.e * p[t - 1, token] / best_other).log()
                elif lifts:
                    expected += 3 * (1 - p[t - 1, token].item()) * (1 + p[t - 1, token] / best_other).log()
                else:
                    expected += 3 * (1 + p[t - 1, token] / best_other.item()).log()
    config = DittoConfig.preset("v0.1", penalty_weight=0, contrast=3, contrast_lifts=lifts, relapse=5, anchor=0)
    assert_same_loss(net, loss_of(config, PENALTY_ROWS, net, PENALISED, ReferenceModel(net)), expected)


def test_copy_rows_learn_only_the_copied_tokens():
    net, row = tiny.model(), Row([5, 6, 7, 5, 6, 7], 1, copied=[False] * 5 + [True])
    expected = -2 * logits_of(net, row.tokens)[4].log_softmax(0)[7]
    assert_same_loss(net, loss_of(DittoConfig.preset("v0.1", anchor=0, copy_weight=2), COPY_ROWS, net, [row]), expected)


def top_128(logits, including=None):
    """The candidates of a real vocabulary: the token to be penalised displaces the 128th."""
    ids = logits.argsort(descending=True)[:128].tolist()
    return ids if including is None or including in ids else [*ids[:127], including]


def bucketed_kl(ours, theirs, ids, left_out=None):
    """Over `ids` and one bucket for all other tokens, which is never quite empty."""

    def bucketed(logits):
        p = logits.double().softmax(0)
        rest = 1e-5 + sum(p[token] for token in range(len(p)) if token not in ids)
        kept = torch.stack([*(p[token] for token in ids if token != left_out), rest])
        return kept / kept.sum()

    return (bucketed(theirs) * (bucketed(theirs) / bucketed(ours)).log()).sum().float()


def moved_away_from_its_reference():
    net, before = (tiny.model(initializer_range=0.3) for _ in range(2))
    reference = ReferenceModel(net)
    with torch.no_grad():
        net.lm_head.weight.add_(0.8 * torch.randn_like(net.lm_head.weight))
    return net, before.requires_grad_(False), reference


def test_beyond_the_top_128_the_kl_has_one_bucket():
    (net, before, reference), tokens = moved_away_from_its_reference(), [5, 6, 7, 6, 8]
    pairs = list(zip(logits_of(net, tokens)[:-1], logits_of(before, tokens)[:-1], strict=True))
    expected = sum(bucketed_kl(ours, theirs, top_128(theirs)) for ours, theirs in pairs)
    uncut = sum(bucketed_kl(ours, theirs, range(tiny.VOCABULARY - 1)) for ours, theirs in pairs)
    assert uncut > 1.05 * expected
    batch = batch_of_labels(net, Collator(0)([{"input_ids": tokens}]), trim=True)
    actual = loss_of(DittoConfig.preset("v0.1", learn_data=False), DATA, net, batch, reference)
    assert_same_loss(net, actual, expected)


def test_the_ranking_losses_and_the_kl_look_at_the_references_top_128_and_the_repeat():
    net, before, reference = moved_away_from_its_reference()
    ranking = kl = displaced = best_was_cut = 0
    for row in PENALISED:
        for t in range(row.start, len(row.tokens)):
            ours, theirs = (logits_of(model, row.tokens)[t - 1].log_softmax(0) for model in (net, before))
            repeat = row.tokens[row.previous[t]] if row.previous[t] >= 0 else None
            ids = top_128(theirs, including=row.tokens[t] if repeat is None else repeat)
            displaced += ids != top_128(theirs)
            kl += bucketed_kl(ours, theirs, ids, left_out=repeat)
            if repeat is not None:
                best_other = max(ours[token] for token in ids if token != repeat)
                best_was_cut += best_other < ours.max()
                is_relapse = row.previous[row.previous[t]] >= 0
                lead = ours[repeat] - (best_other - 1 if is_relapse else best_other.detach())
                ranking += (1 + lead.exp()).log()
    assert min(displaced, best_was_cut) > 0
    config = DittoConfig.preset("v0.1", penalty_weight=0, contrast=1, relapse=1, anchor=1, aversion=0)
    actual = StreamLoss(reference)(net, build_recipe(config)[PENALTY_ROWS], PENALISED)
    assert_same_loss(net, actual, ranking + kl)
