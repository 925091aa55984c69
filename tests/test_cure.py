"""The default recipe: where it marks an answer, what it asks for there, and what it leaves alone."""

import json
import re
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from transformers import Trainer

from ditto import DittoConfig, DittoError, DittoTrainer
from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.models.adapters import add_lora
from ditto.models.logprobs import batch_of_rows
from ditto.models.reference import ReferenceModel
from ditto.recipe.build import build_recipe
from ditto.recipe.sources.long_answers import LongAnswers
from ditto.recipe.sources.made_up_loops import with_made_up_loop
from ditto.recipe.sources.stuck_marks import Escape, is_stuck, marked_row
from ditto.recipe.stream import Memory, Update
from ditto.recipe.stream_loss import StreamLoss
from ditto.recipe.terms.same_choice import SameChoice
from ditto.recipe.token_facts import _times_followed, _times_written
from tests import tiny
from tests.tiny import logged, trained

END = 2
NET = tiny.model()
VOCABULARY = Vocabulary(tiny.tokenizer())
OPENING, UNIT = "One child found some bread.", " The cat sold her coat."
RECORDS = "".join(f'{{"name": "{name}", "paid": true, "town": "Porto"}}\n' for name in ("Ann", "Bo", "Cy", "Di", "Ed"))
SMALL = {"answer_tokens": 120, "answers_per_round": 8}


def marked(answer, reference="", end=None, vocabulary=VOCABULARY, exit_staleness=36, early_turns=False):
    prompt = Prompt([1], reference=vocabulary.encode(reference))
    return marked_row(prompt, vocabulary.encode(answer), end, vocabulary, Escape(2.5, exit_staleness, early_turns))


def text_before_the_first(mark, row):
    return VOCABULARY.decode(row.tokens[: [value > 0 for value in row.marks[mark]].index(True)])


def test_a_loop_is_first_turned_and_then_pressed_ever_harder_to_end():
    row = marked(OPENING + UNIT * 60)
    assert text_before_the_first("turn", row) == OPENING + UNIT
    assert 3 < text_before_the_first("pressure", row).count(UNIT) < 12
    pressed = {at: value for at, value in enumerate(row.marks["pressure"]) if value}
    assert all(VOCABULARY.decode(row.tokens[:at]).endswith("coat.") for at in pressed)
    assert list(pressed.values()) == sorted(set(pressed.values()))
    assert len(row.tokens) < len(VOCABULARY.encode(UNIT * 40))


@pytest.mark.parametrize("answer", [tiny.prose(0, 8), RECORDS[: len(RECORDS) * 3 // 5], UNIT * 4])
def test_an_answer_that_ends_by_itself_is_only_held_with_its_end(answer):
    row = marked(answer, end=END)
    assert (is_stuck(row), row.tokens) == (False, [1, *VOCABULARY.encode(answer), END])


@pytest.mark.parametrize("unit", [" cat,", "\n", "蓝色", "0"])
def test_a_loop_with_no_sentence_is_pressed_to_end_too(unit):
    assert any(marked(OPENING + unit * 200).marks["pressure"])


def test_what_the_users_own_answer_repeats_is_never_penalised():
    assert is_stuck(marked(RECORDS))
    assert not is_stuck(marked(RECORDS, reference=RECORDS))
    running_on = marked(RECORDS * 3, reference=RECORDS)
    assert all(text_before_the_first(mark, running_on).startswith(RECORDS) for mark in ("turn", "pressure"))


def test_inside_reasoning_the_exit_closes_the_block():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    vocabulary = Vocabulary(tokenizer)
    inside, after = (marked(start + UNIT * 40, vocabulary=vocabulary) for start in ("<think>", "<think></think>"))
    assert (inside.marks["exit"][-1], after.marks["exit"][-1]) == (*vocabulary.encode("</think>"), 0)


@given(
    st.lists(st.lists(st.integers(5, 8), min_size=2, max_size=12), min_size=1, max_size=3),
    st.none() | st.integers(1, 5),
)
def test_earlier_tokens_and_bigrams_are_counted_within_their_row(rows, look_back):
    batch = batch_of_rows(NET, [Row(tokens, 1) for tokens in rows])
    candidates = torch.arange(4, 10).expand(int(batch.scored.sum()), -1)
    places = [(tokens, t) for tokens in rows for t in range(1, len(tokens))]
    written = [[tokens[1:t][-(look_back or t) :].count(c) for c in range(4, 10)] for tokens, t in places]
    followed = [[list(pairwise(tokens[:t])).count((tokens[t - 1], c)) for c in range(4, 10)] for tokens, t in places]
    assert _times_written(batch, candidates, look_back).tolist() == written
    assert _times_followed(batch, candidates).tolist() == followed


@pytest.mark.parametrize("strict", [False, True])
def test_the_losses_equal_a_plain_loop_over_their_definitions(strict):
    net, before = (tiny.model(vocab_size=20, initializer_range=0.3) for _ in range(2))
    reference = ReferenceModel(net)
    net.lm_head.weight.data.mul_(2)
    marks = {"turn": [0, 0, 0, 0, 99, 1e-6, 0, 0, 0], "pressure": [0] * 6 + [0.5, 9, 0], "stale": [0] * 8 + [1]}
    marks["exit"] = [0] * 7 + [9, 0]
    row, expected, cases = Row([5, 10, 6, 5, 6, 5, 6, 5, 6], 1, marks=marks), 0, []
    ours, theirs = (model(torch.tensor([row.tokens])).logits[0].log_softmax(1) for model in (net, before))
    for t in range(1, 9):
        p, q, written, leave = ours[t - 1], theirs[t - 1].detach(), row.tokens[t], marks["exit"][t] or END
        followers = {after for token, after in pairwise(row.tokens[:t]) if token == row.tokens[t - 1]}
        new = max(set(range(20)) - followers - {written, END}, key=lambda token: q[token])
        if marks["pressure"][t]:
            going_on = max(p[token] for token in range(20) if token != leave)
            expected += 2 * (1 + (going_on - p[leave] + min(marks["pressure"][t], 3)).exp()).log()
        elif marks["turn"][t] and q.max() - q[new] < marks["turn"][t]:
            old = max(p[token] for token in {written, END, *followers}) if strict else p[written]
            assert not strict or old > p[written]
            expected += 3 * (1 + (old - p[new] + 1).exp()).log()
            cases.append("turn")
        elif marks["stale"][t] and q.argmax() != written:
            cases.append("escaped")
        else:
            expected += 5 * (q.exp() * (q - p)).sum()
    assert {*cases} == {"turn", "escaped"}
    weights = {"exit_weight": 2, "turn_weight": 3, "hold": 5, "choice_weight": 0}
    stream = build_recipe(DittoConfig(learn_data=False, strict_turns=strict, **weights))[1]
    actual = StreamLoss(reference, {END})(net, stream, [row])
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    gradients = [torch.autograd.grad(loss, list(net.parameters())) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-2)


def test_the_choice_loss_is_the_largest_loss_of_lead_that_matters():
    net, before = (tiny.model(vocab_size=20, initializer_range=0.5) for _ in range(2))
    reference = ReferenceModel(net)
    net.lm_head.weight.data.add_(0.3 * torch.randn_like(net.lm_head.weight))
    net.lm_head.weight.data[END] *= -3
    marks = {"stale": [0] * 6 + [1] * 7, "pressure": [0] * 12 + [1]}
    row, losses = Row([4, 5, 6, 7, 8, 9, 5, 6, 7, 8, 9, 5, 6], 1, marks=marks), []
    ours, theirs = (model(torch.tensor([row.tokens])).logits[0, :11] for model in (net, before))
    for p, q, is_stale in zip(ours, theirs.detach(), marks["stale"][1:], strict=False):
        first = q.argmax()
        lost = max(min(q[first] - q[c], 4 if c == END else 2) - (p[first] - p[c]) for c in range(20))
        if is_stale:
            lead_over_the_end = max(p[c] for c in range(20) if c != END) - p[END]
            lost = max(min(q[first] - q[END], 2) - lead_over_the_end, 0) * (first != END)
        losses.append(lost**2 / 2 if lost < 1 else lost - 0.5)
    assert any(losses[5:])
    assert min(losses) < 0.5 < max(losses)
    stream = replace(build_recipe(DittoConfig(learn_data=False))[1], terms=[SameChoice(1.0)])
    torch.testing.assert_close(StreamLoss(reference, {END})(net, stream, [row]), sum(losses), rtol=1e-4, atol=1e-4)


def test_a_fine_tune_whose_answers_are_not_stuck_is_the_stock_trainers(tmp_path):
    def make(**choice):
        net = tiny.model("phi", attention_dropout=0.3, hidden_act="gelu")
        net.lm_head.bias.data[END] = 20
        return tiny.trainer(tmp_path, net=net, max_steps=6, **choice)

    ours = make(config=DittoConfig())
    torch.testing.assert_close(trained(ours), trained(make(kind=Trainer)), rtol=0, atol=0)
    assert logged(ours, "mined_answers")[-1] > 0
    assert ours.ditto_reference is None


def test_a_fine_tune_is_cured_only_in_its_last_updates_and_its_rows_can_be_read(tmp_path):
    trainer = tiny.trainer(tmp_path, DittoConfig(**SMALL, cure_after=0.5), learning_rate=1e-3)
    trainer.train()
    assert [entry["step"] for entry in trainer.state.log_history if "exit_loss" in entry] == [3, 4]
    rows = [json.loads(line) for line in (tmp_path / "mined" / "update-2.jsonl").read_text().splitlines()]
    assert all(row["stuck"] and "end" in dict(row["parts"]) for row in rows)


def test_a_logged_loop_is_trained_against_as_it_stands(tmp_path):
    trainer = tiny.trainer(tmp_path, DittoConfig(**SMALL, learn_data=False), max_steps=1)
    trainer.logged_loops = [Row([1, *VOCABULARY.encode(UNIT * 30)], 1)]
    trainer.train()
    first = json.loads((tmp_path / "mined" / "update-0.jsonl").read_text().splitlines()[0])
    assert first["stuck"]
    assert first["answer"].startswith(UNIT * 10)


def test_earlier_stuck_answers_stay_in_training_once_the_new_ones_are_healthy(monkeypatch):
    rounds = [[marked(tiny.prose(n, 1) + UNIT * 12) for n in range(10)], [marked(OPENING, end=END)] * 10]
    monkeypatch.setattr(LongAnswers, "_mine", lambda *_: rounds.pop(0))
    (source,) = build_recipe(DittoConfig(learn_data=False, answers_per_round=10, answer_reuse=1))[1].sources
    update = Update(NET, VOCABULARY, {END}, seed=0, step=0, micro_batches=[[]], size=10, memory=Memory(), steps=9)
    first, second = (list(filter(is_stuck, source.rows(update)[0])) for _ in range(2))
    assert (len(first), sum(row in first for row in second)) == (10, 3)


@given(st.integers(0, 10**6))
def test_a_made_up_loop_follows_the_answers_own_beginning(seed):
    prompt, answer = VOCABULARY.encode(tiny.prose(seed + 1, 2)), VOCABULARY.encode(tiny.prose(seed, 6))
    made = with_made_up_loop(Row([*prompt, *answer, END], len(prompt)), VOCABULARY, Random(seed))
    assume(len(made) >= 144)
    opening = made[:-144]
    assert opening == (prompt + answer)[: max(len(opening), len(prompt))]
    assert END not in made
    assert is_stuck(marked_row(Prompt(prompt), made[len(prompt) :], None, VOCABULARY, Escape(2.5, 36)))


def test_made_up_loops_include_counted_lists_and_words_of_the_prompt():
    prompt, answer = VOCABULARY.encode(UNIT * 3), VOCABULARY.encode(OPENING)
    rows = (with_made_up_loop(Row(prompt + answer, len(prompt)), VOCABULARY, Random(seed)) for seed in range(60))
    loops = [VOCABULARY.decode(row[len(prompt) :]) for row in rows]
    assert any(re.search(r"1\D+2\D+3\D+4", loop) for loop in loops)
    assert any(loop.count("sold") > 3 for loop in loops)


def test_a_lower_exit_staleness_ends_a_loop_sooner_and_leaves_a_healthy_answer_alone():
    for limit in (0, 18, 36, 51):
        kept = text_before_the_first("pressure", marked(OPENING + UNIT * 20, exit_staleness=limit))
        repeated, length = len(VOCABULARY.encode(kept.removeprefix(OPENING + UNIT))), len(VOCABULARY.encode(UNIT))
        assert limit - 2 <= repeated <= limit + length + 1
        assert not is_stuck(marked(OPENING + UNIT * 3, end=END, exit_staleness=limit))


def test_early_turns_leave_the_rest_of_a_sentence_and_a_stuck_answer_to_the_exit():
    long_unit = " The cat sold her coat and the cat found some bread and one child sold her coat."
    usual, early = (marked(OPENING + long_unit * 20, early_turns=flag) for flag in (False, True))

    def before_turns(row):
        return [VOCABULARY.decode(row.tokens[:at]) for at, reach in enumerate(row.marks["turn"]) if reach]

    assert set(before_turns(early)) < set(before_turns(usual))
    assert before_turns(early)[0] == before_turns(usual)[0]
    assert max(len(VOCABULARY.encode(text.rpartition(".")[2])) for text in before_turns(early)) <= 8
    assert len(VOCABULARY.encode(before_turns(early)[-1].removeprefix(OPENING + long_unit))) <= 52
    assert (early.tokens, early.marks["pressure"]) == (usual.tokens, usual.marks["pressure"])


def test_a_setting_of_the_first_recipe_selects_it_and_never_goes_unread():
    assert build_recipe(DittoConfig(contrast=3)) == build_recipe(DittoConfig.preset("v0.1", contrast=3))
    for mixed in ({"contrast": 3, "hold": 1}, {"contrast": 3, "mining": "long"}, {"hold": 1, "mining": "short"}):
        with pytest.raises(DittoError, match=r"contrast|hold"):
            DittoConfig(**mixed)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_keeping_what_the_frozen_weights_computed_saves_passes_and_changes_nothing(tmp_path, monkeypatch, family):
    def run():
        net, calls = add_lora(tiny.looping_model(family), 2, top_layers=1), []
        lowest = next(module for name, module in net.named_modules() if name.endswith(".0.mlp"))
        assert not any(weight.requires_grad for weight in lowest.parameters())
        lowest.register_forward_hook(lambda *_: calls.append(1))
        monkeypatch.setattr(LongAnswers, "_mine", lambda self, update, count: rows)
        config = DittoConfig(**SMALL, learn_data=False, task_share=0)
        data = [{"input_ids": [5, 6], "labels": [-100, -100]}] * 16
        return trained(tiny.trainer(tmp_path, config, net=net, data=data, learning_rate=1.0)), len(calls)

    rows = [marked(tiny.prose(seed, 1) + UNIT * 12) for seed in range(8)]
    weights, passes = run()
    monkeypatch.setattr(
        DittoTrainer, "build_recipe", lambda _, config: [replace(s, passes=0) for s in build_recipe(config)]
    )
    plain_weights, plain_passes = run()
    torch.testing.assert_close(weights, plain_weights)
    # One more pass checks the head.
    assert (passes, plain_passes) == (1 + 2, 1 + 8)
