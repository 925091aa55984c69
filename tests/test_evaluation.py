"""The harm checks, and that the verdict cannot be fooled."""

import math
from contextlib import nullcontext
from dataclasses import replace
from random import Random

import pytest
import torch
from scipy.stats import binomtest

from ditto import EvaluationConfig
from ditto.data.examples import Example, Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.checklist import run_checks
from ditto.evaluation.checks.copying import copying
from ditto.evaluation.checks.fluency import surprise
from ditto.evaluation.checks.perplexity import perplexity
from ditto.evaluation.evaluator import Evaluator
from ditto.evaluation.trial import Trial
from ditto.evaluation.verdict import verdict
from ditto.generation.decoding import Decoding
from ditto.generation.interface import Completion
from ditto.metrics.intervals import chance_of_so_large_a_rise, flatten
from ditto.tasks.catalog import make_tasks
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
    judged = surprise(net, [Row(tokens, 3), Row([*tokens[:3], 5, 6, 7], 4)])
    assert judged["surprise"].value == pytest.approx(losses[[2, 5]].mean().item(), rel=1e-4)
    assert judged["surprise_rise"] is None


def test_junk_late_in_a_text_is_a_harm_even_if_the_original_never_wrote_so_far():
    judge, rng = tiny.model("phi", max_position_embeddings=512), Random(0)
    likely, unlikely = range(10, 150), range(150, 290)
    judge.lm_head.bias.data[likely] = 3

    def judged(late_words, texts=4):
        rows = [Row([*rng.choices(likely, k=257), *rng.choices(late_words, k=150), *[9] * 40], 1) for _ in range(texts)]
        return flatten(surprise(judge, rows))

    sound, decaying = judged(likely), judged(unlikely)
    assert decaying["surprise"] == pytest.approx(sound["surprise"], abs=0.1)
    assert (sound["surprise_rise"], decaying["surprise_rise"]) == pytest.approx((0, 3), abs=0.2)
    assert "surprise_rise" not in judged(unlikely, texts=1)
    before = {**BEFORE, "surprise": sound["surprise"]}
    assert [verdict(before, CURED | after)["harms"] for after in (sound, decaying)] == [[], ["surprise_rise"]]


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
    evaluator, silent = Evaluator(VOCABULARY, {2}, examples, replace(tiny.EVALUATION, prompts=8)), tiny.model("phi")
    silent.lm_head.bias.data[2] = 99
    before, after = evaluator.measure(tiny.looping_model()), evaluator.measure(silent)
    assert (before["rep_4"] > 0.8, after["rep_4"], after["early_end"]) == (True, 0, 1)
    assert {"content", "length", "early_end"} <= set(verdict(before, after)["harms"])


def per_prompt(name, values):
    return {**CURED, name: sum(values) / len(values), "per_prompt": {name: values}}


@pytest.mark.parametrize(("count", "where"), [(3, "unclear"), (12, "harms")])
def test_a_change_on_a_few_prompts_is_too_few_to_tell(count, where):
    result = verdict(
        per_prompt("never_ends", [False] * 20), per_prompt("never_ends", [True] * count + [False] * (20 - count))
    )
    assert result["harms"] + result["unclear"] == result[where] == ["never_ends"]
    assert ("too few to tell" in result["text"]) == (where == "unclear")
    fell = verdict(
        per_prompt("loop_rate", [True] * count + [False] * (20 - count)), per_prompt("loop_rate", [False] * 20)
    )
    assert ("too few to tell" in fell["text"]) == (where == "unclear")


def test_the_paired_test_agrees_with_the_sign_test():
    before, after = [0] * 9 + [1] * 3 + [0] * 20, [1] * 9 + [0] * 23
    assert chance_of_so_large_a_rise(before, after) == pytest.approx(
        binomtest(9, 12, alternative="greater").pvalue, abs=0.015
    )


class Scripted:
    """A generator that writes what it is told to."""

    def __init__(self, write):
        self.write = write

    def complete(self, prompts, decoding, seed=0, description=""):
        texts = [self.write(prompt.messages[-1]["content"]) for prompt in prompts]
        return [Completion(text, [], "end", len(text.split())) for text in texts]


def scripted_result(write, baseline=None, **settings):
    generator, config = Scripted(write), EvaluationConfig(**settings)
    prompts = [Prompt([], messages=({"role": "user", "content": str(n)},)) for n in range(8)]
    completions = generator.complete(prompts, config)
    trial = Trial(
        generator=generator,
        config=config,
        seed=0,
        split="test",
        is_chat=True,
        prompts=prompts,
        completions=completions,
        baseline=baseline,
    )
    return run_checks(trial, [""] * 8)


def test_the_verdict_names_lost_tasks_also_of_the_users_own(tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"question": "Capital of Peru?", "answer": "Lima"}')
    tasks = make_tasks("test", 28, 0)
    answers = {task.prompt: task.answer for task in tasks} | {"Capital of Peru?": "It is Lima."}
    settings = {"task_count": 28, "tasks": str(tmp_path / "tasks.jsonl")}
    before = scripted_result(lambda prompt: answers.get(prompt, "Fine."), **settings)
    broken = {task.prompt: task.answer[: len(task.answer) // 2] for task in tasks if task.kind == "table"}
    answers |= broken | {"Capital of Peru?": "Quito."}
    after = scripted_result(lambda prompt: answers.get(prompt, "Fine."), before, **settings)
    assert (before["tasks_solved"], after["tasks_kept"]) == (1, 24 / 29)
    assert verdict(before, after)["harms"] == ["tasks_kept"]
    assert (
        "keeps 24 of the 29 tasks that the original solved; lost tasks: 4 of kind table, 1"
        in verdict(before, after)["text"]
    )
    assert {"perplexity", "same_choice"} <= set(after["absent"])


def test_late_loops_are_named_and_the_papers_rates_do_not_see_them():
    healthy = " ".join(f"{a}{b}{c}" for a in "bcdfghjklm" for b in "aeiou" for c in "nprs")
    before = scripted_result(lambda _: "Go on now. " * 99, task_count=0)
    after = scripted_result(lambda prompt: healthy + " Go on now." * 66 * (int(prompt) < 2), task_count=0)
    assert (after["loop_rate"], after["rep_4"]) == (0.25, 0)
    shares = dict(zip(*after["loop_curve"].values(), strict=True))
    assert (shares[160], shares[256]) == (0, 0.25)
    assert "Late loops, which begin after token 100: 2 of the 2" in verdict(before, after)["text"]


@pytest.mark.parametrize("temperature", [None, 0.7])
def test_the_same_first_choice_is_counted_on_the_originals_healthy_texts(temperature):
    original, changed = (tiny.model(initializer_range=0.5) for _ in range(2))
    changed.lm_head.weight.data.add_(0.2 * torch.randn_like(changed.lm_head.weight))
    examples = [Example.plain(row["input_ids"]) for row in tiny.rows()]
    evaluator = Evaluator(VOCABULARY, {2}, examples, replace(tiny.EVALUATION, temperature=temperature, task_count=0))
    before = evaluator.measure(original)
    before["loops"][0] = {"onset": 0}
    same = []
    for prompt, written in list(zip(evaluator.prompts(), before["completions"], strict=True))[1:]:
        tokens = torch.tensor([prompt.tokens + written["tokens"][:-1]])
        ours, theirs = (net(tokens).logits[0, len(prompt.tokens) - 1 :].argmax(1) for net in (changed, original))
        same += (ours == theirs).tolist()
    after = evaluator.measure(changed, lambda: nullcontext(original), before)
    assert 0 < after["same_choice"] == pytest.approx(sum(same) / len(same))
    assert "same_choice" in verdict(before, after)["harms"]
