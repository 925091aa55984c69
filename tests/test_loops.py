"""The loop finder, the rule that stops a row, and the reward. The named cases restate users' reports."""

import json
import random
import string
import uuid
from collections import Counter

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trl import GRPOConfig, GRPOTrainer

from benchmarks.loop_finder import human_texts, labelled_answers
from ditto import DittoError, find_loop, loop_reward
from ditto.text.certainty import loop_is_certain
from ditto.text.runs import periodic_runs
from tests import tiny

PARAGRAPH = " ".join(f"{a}{b}" for a in string.ascii_lowercase for b in "aeiou") + ". "


def table(rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [list("ABCDEFGHIJKL"), ["---"] * 12, *rows])


def lines(form, numbers):
    return "".join(form.format(i=i, next=i + 1, third=i % 3) + "\n" for i in numbers)


def drawn(count, *slots):
    """`count` copies, each made of one choice from every slot."""
    rng = random.Random(0)
    return "".join(rng.choice(slot) for _ in range(count) for slot in slots)


def calls(make_id):
    rng = random.Random(0)
    return "".join(json.dumps({"id": make_id(rng), "tool": "weather", "city": "Oslo"}) + "\n" for _ in range(30))


def records(**options):
    rng = random.Random(0)
    same = {"kind": "spare part", "in_stock": True, "note": "ships from the north depot within two days"}
    return json.dumps([{"name": name, **same, "shelf": rng.choice("AB")} for name in NAMES], **options)


NAMES = PARAGRAPH.split()[:20]
LOOPS = {
    "no sentence": ("Pack " + "rope, " * 60, "rope, "),
    "no spaces": ("结果是" + "蓝色" * 80, "蓝色"),
    "line breaks": ("Done." + "\n" * 200, "\n"),
    "counter": ("".join(f"{i}. Check the valve.\n" for i in range(1, 31)), "1. Check the valve.\n"),
    "counter in Chinese": ("".join(f"第{i}步：检查阀门。" for i in range(8, 20)), "第8步：检查阀门。"),
    "paragraph": ("<think>" + PARAGRAPH * 5, PARAGRAPH),
    "table row": (table([list("abcdefghijkl")] * 40), "| " + " | ".join("abcdefghijkl") + " |\n"),
    "code": ("import os\n" * 80, "import os\n"),
    "after a sentence": ("Hello there. " + "It is red. " * 6, "It is red. "),
    "inside a word": ("ha" * 90, "ha"),
    "digits": ("It is 1" + "0" * 200, "0"),
    "marks": ("Wow" + "!" * 100, "!"),
    "endless rule": ("-" * 500, "-"),
}
VARYING = {
    "two items by turns": "".join(f"{i}. Open the gate.\n{i + 1}. Feed the goats.\n" for i in range(1, 20, 2)),
    "one quoted title": lines('{i}. "The Long Way Round" (1998)', range(1, 13)).rstrip(),
    "one quoted saying": lines('* "Ride on" is idea {i}', range(1, 13)).rstrip(),
    "two counters": lines("Slide {next}: our promise, part {i}", range(12)),
    "rows by turns": lines("| {i} | rent | {third}00 | paid |", range(90)),
    "numbered labels": lines('{{"step": "try{i}", "run": "make test"}}', range(25)),
    "hex ids": calls(lambda rng: rng.randbytes(4).hex()),
    "UUIDs": calls(lambda rng: str(uuid.UUID(int=rng.getrandbits(128)))),
    "ids of letters and digits": calls(lambda rng: "".join(rng.choices(string.ascii_letters + string.digits, k=24))),
    "ids of letters": calls(lambda rng: "call_" + "".join(rng.choices(string.ascii_letters, k=16))),
    "subtitles": lines("{i}\n00:{i:02}:00,000 --> 00:{next:02}:00,000\nMerci à tous.\n", range(1, 20)),
    "uneven times": "".join(f"[{i * i / 7:.2f}s -> {(i + 1) ** 2 / 7:.2f}s] Danke schön.\n" for i in range(20)),
    "dates": lines("2031-03-{i:02} nothing to report today", range(1, 29)),
    "endless counting": "Seats: " + ", ".join(map(str, range(10, 1500, 2))),
    "drifting boxes": "".join(f'{{"tag": "car", "at": [{7 * i}, {3 * i}, {7 * i + 9}, 80]}}, ' for i in range(120)),
    "growing item": ", ".join("very " * i + "old" for i in range(25)),
    "shuffled items": '{"tags": [' + drawn(200, [f'"{name}", ' for name in NAMES[:10]]),
    "shuffled thoughts": drawn(
        80, ["Нет, это не так. ", "Может быть, семь. ", "Надо проверить ещё раз. ", "Стоп, а если восемь? ", "Да. "]
    ),
    "shuffled Chinese": drawn(40, ["等等，我再算一遍。", "答案是十二。", "不对，好像错了。", "也许应该用除法。"]),
    "reworded thought": drawn(
        20,
        ["Wait, ", "Hmm, ", "Then again, ", "On reflection, ", "But no, "],
        ["the tank may leak. ", "perhaps the tank is leaking. ", "a leak is possible. ", "it might not be tight. "],
        ["I will redo the sum. ", "Let me start over. ", "One more check. ", "Back to the figures. "],
        ["It holds 90 litres.\n\n", "So 90 litres it is.\n\n", "That still gives 90.\n\n"],
    ),
    "one template": "".join(
        f"Or maybe it stands for {word}, but with no more to go on I cannot say. " for word in PARAGRAPH.split()[:60]
    )
    + "Or maybe",
    "mixed white space": '{"sum":' + drawn(900, " \t"),
    "mixed marks": "Elle dit " + drawn(120, ["« ", "» ", "… "]),
    "one loop after another": "It is red. " * 30 + PARAGRAPH + "It is blue. " * 7 + "It is bl",
}
CLEAN = {
    "two paragraphs": "Done.\n\nBye.",
    "squares": "".join(f"{i} squared is {i * i}.\n" for i in range(1, 31)),
    "table": table([[f"r{row}c{column}" for column in range(12)] for row in range(20)]),
    "table of numbers": table([[str(row * column) for column in range(12)] for row in range(20)]),
    "table with like cells": table([[name, *["yes"] * 11] for name in string.ascii_lowercase]),
    "attributes": "".join(f"self.{letter} = {letter}\n" for letter in string.ascii_lowercase),
    "rules": "Title\n" + "=" * 80 + "\ntext\n" + "- " * 40 + "\nIntro " + "." * 60 + " 3",
    "counting": ", ".join(map(str, range(200))),
    "closing brackets": "}\n" * 8,
    "said twice": PARAGRAPH * 2,
    "empty": "",
    "records": records(),
    "indented records": records(indent=2),
    "records of items just named": ", ".join(NAMES) + "\n" + records(),
    "numbered records": json.dumps([{"id": i, "name": f"item{i}", "status": "ok"} for i in range(20)]),
    "a sentence for each item": "".join(f"The {name} is in stock and ships within two days.\n" for name in NAMES),
    "times table": lines("{i} plus 1 is {next}", range(40)),
    "conversions": "".join(f"{i} feet are equal to {12 * i} inches.\n" for i in range(1, 51)),
    "checks of digits": drawn(80, ["assert f("], "0123456789", [") == "], "0123456789", "\n"),
    "numbered keys": "{\n" + lines('"seat {i}": "not taken",', range(20)) + "}",
    "quoted titles": "".join(f'{i}. "The {name} of Oslo" (1998)\n' for i, name in enumerate(NAMES)),
    "calendar": lines("2031-03-{i:02}", range(1, 32)),
    "paging": lines('{{"tool": "read", "page": {i}}}', range(9)) + "It is on page 8.",
    "board": "grid = [\n" + "    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],\n" * 12 + "]",
    "board of names": "grid = [\n" + "    [None, None, None, None, None, None, None, None],\n" * 8 + "]",
    "sparse table": "<table><tr><td>Rent</td>" + "<td></td>" * 12 + "<td>9</td></tr></table>",
    "blank form": "Guests\n" + "Name: ______ Seat: ______\n" * 10 + "Thank you.",
    "all tests pass": json.dumps({"passed": [True] * 20}),
    "hash of zeros": f"The first block's parent is {'0' * 64}.",
    "quoted twice": f"You wrote: {PARAGRAPH}\nAs I read it: {PARAGRAPH}\nSo, once more: {PARAGRAPH}",
    "chorus": "".join(f"{tiny.prose(n)}\nRow, boys, row, the tide is low and home is far away\n" for n in range(5)),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops_are_found_with_their_unit(name):
    text, unit = LOOPS[name]
    loop = find_loop(text)
    assert loop.unit == unit == text[loop.start : loop.onset]


@pytest.mark.parametrize("name", VARYING)
def test_loops_that_vary_are_found_to_the_end(name):
    text = VARYING[name]
    loop = find_loop(text)
    assert loop.unit == text[loop.start : loop.onset] != ""
    assert not text[loop.end :].strip()


@pytest.mark.parametrize("name", CLEAN)
def test_healthy_text_is_clean(name):
    assert find_loop(CLEAN[name]) is None


@pytest.mark.parametrize("name", CLEAN)
def test_healthy_text_is_never_stopped(name):
    text = CLEAN[name]
    assert not any(loop_is_certain(text[:length]) for length in range(0, len(text), 97))


@pytest.mark.parametrize("phrase", ["Hip hip hooray!", "I will not talk in class", "明天会更好。", "Всё будет хорошо."])
@pytest.mark.parametrize("separator", [" ", "\n", ", "])
def test_a_few_copies_are_a_loop_only_where_the_text_is_cut_off(phrase, separator):
    for copies in range(3, 9):
        said = separator.join([phrase] * copies)
        assert find_loop(said) is find_loop(f"Here you are:\n{said}\nAnything else?") is None
    assert find_loop(said + separator + phrase[:3]).copies == 8
    assert find_loop(separator.join([phrase] * 15) + "\nAnything else?").copies >= 14


def test_a_loop_that_drifts_keeps_its_first_onset():
    text = "Listen. " + "It is red. " * 15 + "It is dark red. " * 15
    loop = find_loop(text)
    assert (loop.start, loop.unit, loop.end) == (len("Listen. "), "It is red. ", len(text) - 1)


@pytest.mark.parametrize("name", ["hex ids", "rows by turns", "endless counting"])
def test_loops_that_vary_become_certain(name):
    assert loop_is_certain(VARYING[name])


def test_a_loop_that_varies_is_given_longer_to_end():
    thoughts = ["No, that is off. ", "It may be seven. ", "I will check again. ", "Wait, what of eight? "]
    for early, late in (
        (drawn(60, thoughts), drawn(160, thoughts)),
        (lines("{i}. Check the valve.", range(12)), lines("{i}. Check the valve.", range(40))),
    ):
        assert find_loop(early)
        assert (loop_is_certain(early), loop_is_certain(late)) == (False, True)


def test_a_loop_that_was_left_is_found_but_stops_nothing():
    text = "It is red. " * 30 + PARAGRAPH
    assert find_loop(text).copies == 30
    assert not loop_is_certain(text)


FRAGMENTS = st.sampled_from(["a ", "bc ", "7", "x1 ", "12:30 ", "\n", "\t", ". ", "| ", "-", "雨", "²", "٣", "\u00a0"])


@given(st.lists(st.tuples(st.lists(FRAGMENTS, max_size=6), st.integers(1, 60)), max_size=4))
def test_any_text_gives_ordered_offsets_and_certainty_implies_a_loop(parts):
    text = "".join("".join(unit) * copies for unit, copies in parts)
    loop = find_loop(text)
    assert loop or not loop_is_certain(text)
    assert loop is None or (0 <= loop.start < loop.onset < loop.end <= len(text) and loop.copies >= 1)


def test_the_reported_cases(real_data):
    cases = map(json.loads, (real_data.parent / "cases" / "loops.jsonl").read_text().splitlines())
    assert [case["name"] for case in cases if (find_loop(case["text"]) is not None) != case["loop"]] == []


def test_real_answers(real_data):
    found = Counter((label, find_loop(text) is not None) for label, text in labelled_answers(real_data))
    assert found["loop", False] <= 0.01 * found["loop", True]
    assert found["clean", True] <= 1


def test_human_text_is_clean(real_data):
    assert [text for texts in human_texts(real_data).values() for text in texts[::10] if find_loop(text)] == []


@given(st.lists(st.integers(0, 1), min_size=1, max_size=12), st.lists(st.integers(2, 50), max_size=9))
def test_a_planted_run_is_found_whole(unit, before):
    items = before + unit * 80
    assert any(run.start == len(before) and run.end == len(items) for run in periodic_runs(items))


def test_the_loop_finder_compares_a_linear_number_of_items():
    class Counting(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    short, long = (Counting(list("aaaaaaaaaaab") * size) for size in (100, 1000))
    for items in (short, long):
        list(periodic_runs(items))
    assert long.reads < 12 * short.reads


def test_the_reward_is_minus_the_share_after_the_first_copy():
    assert loop_reward(["Fine.", "", records(), "go on " * 49 + "go on"], prompts=None) == pytest.approx(
        [0, 0, 0, -0.98], abs=0.001
    )


def test_the_reward_reads_all_that_the_model_wrote_and_nothing_else():
    stuck = "It is red. " * 30
    call = {"type": "function", "function": {"name": "look", "arguments": {"at": "the sky"}}}
    looping = [
        [{"role": "assistant", "content": stuck}],
        [{"role": "assistant", "content": [{"type": "text", "text": stuck}]}],
        [{"role": "assistant", "content": "Red.", "reasoning_content": stuck}],
        [{"role": "assistant", "content": None, "thinking": stuck}],
        [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "blue"}] * 20,
    ]
    assert max(loop_reward(looping)) < -0.9
    assert loop_reward([[{"role": "tool", "content": stuck}, {"role": "assistant", "content": "Red."}]]) == [0]


@pytest.mark.parametrize("completions", ["one string", [None], [[1, 2]], [{"role": "assistant", "content": "Hi"}]])
def test_the_reward_refuses_other_input(completions):
    with pytest.raises(DittoError, match="list of messages"):
        loop_reward(completions)


@pytest.mark.parametrize("prompt", ["the the", [{"role": "user", "content": "the the"}]], ids=["text", "chat"])
def test_grpo_trains_with_the_reward(tmp_path, prompt):
    seen = []

    def watch(completions, **_):
        seen.extend(completions)
        return [0.0] * len(completions)

    model = tiny.looping_model()
    trainer = GRPOTrainer(
        model,
        reward_funcs=[loop_reward, watch],
        args=tiny.arguments(
            tmp_path, GRPOConfig, max_steps=1, num_generations=2, max_completion_length=120, top_k=1, bf16=False
        ),
        train_dataset=datasets.Dataset.from_list([{"prompt": prompt}] * 4),
        processing_class=tiny.tokenizer(chat=True),
    )
    trainer.train()
    mean_reward = sum(loop_reward(seen)) / len(seen)
    assert mean_reward < -0.5
    assert tiny.logged(trainer, "rewards/loop_reward/mean") == pytest.approx([mean_reward])
