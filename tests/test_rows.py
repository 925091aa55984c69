"""Pseudo-repetitive, mined and copy rows."""

from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ditto import DittoConfig, DittoError
from ditto.data.chat import encode_chat
from ditto.data.examples import Example, Prompt, examples_in_batch
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.copy_texts import STORY
from ditto.recipe.build import build_recipe
from ditto.recipe.sources.copy_forms import FORMS, Material
from ditto.recipe.sources.pseudo_repetition import RepeatableText
from ditto.recipe.sources.repeat_watch import RepeatWatch
from ditto.recipe.sources.right_repeats import copy_row
from ditto.recipe.stream import Memory, Update
from ditto.text.words import completes_earlier_ngram
from tests import tiny

PLAIN, CHAT = Vocabulary(tiny.tokenizer()), Vocabulary(tiny.tokenizer(chat=True))
UNITS = ["sentence", "phrase", "word", "line"]
TURNS = [
    {"role": "user", "content": "Tell me. Who hid it?"},
    {"role": "assistant", "content": "A baker hid it. Then he ran."},
    {"role": "user", "content": "A baker hid it. Why?"},
    {"role": "assistant", "content": "He wanted bread. That is all."},
]


def repeatable(text):
    return RepeatableText(Example.plain(PLAIN.encode(text)), PLAIN)


@pytest.mark.parametrize(
    "sentences",
    [
        ["It cost 3 @.@ 5 million .", " Nobody paid !"],
        ["雨停了。", "天晴了。", "我们出门。"],
        ["Кот спит.", " Пёс лает?"],
        ["वह आया।", " वह गया।"],
        ['"Stop," said Mr. Lee.', ' "Go home."'],
    ],
)
def test_sentences_are_found_among_tokens(sentences):
    assert [found.text for found in repeatable("".join(sentences)).sentences] == [
        sentence.strip() for sentence in sentences
    ]


def test_the_papers_row_is_a_sentence_after_the_one_before_it():
    context, sentence = PLAIN.encode("A baker hid the map."), PLAIN.encode(" The cat sold her coat.")
    row = repeatable("A baker hid the map. The cat sold her coat.").row(["sentence"], 50, 256, 0, Random(0))
    assert row.tokens == (context + sentence * 50)[:50]
    free = len(context) + len(sentence)
    assert row.previous == [-1] * free + [at - len(sentence) for at in range(free, 50)]


@given(st.text(max_size=60), st.sampled_from(UNITS), st.integers(4, 80), st.integers(0, 2))
def test_previous_points_one_copy_back_in_any_text(text, unit, limit, free):
    row = repeatable(f"{text} One. Two three four five six seven.").row([unit], None, limit, free, Random(0))
    if row:
        penalised = [(at, earlier) for at, earlier in enumerate(row.previous) if earlier >= 0]
        assert len(row.tokens) <= limit
        assert len({at - earlier for at, earlier in penalised}) == 1
        assert all(row.tokens[at] == row.tokens[earlier] and earlier >= row.start >= 1 for at, earlier in penalised)


def test_a_chat_has_the_templates_tokens_and_learns_only_the_answers():
    example = encode_chat(TURNS, CHAT)
    assert example.tokens == CHAT.tokenizer.apply_chat_template(TURNS)["input_ids"]
    assert example.tokens.count(1) == 1
    learned = [token for token, learned in zip(example.tokens, example.learned, strict=True) if learned]
    assert (
        CHAT.decode(learned, keep_special=True)
        == "A baker hid it. Then he ran.<|end|>He wanted bread. That is all.<|end|>"
    )
    with pytest.raises(DittoError, match="no chat template"):
        encode_chat(TURNS, PLAIN)


@given(st.integers(0, 999), st.booleans())
def test_repeats_stay_inside_an_answer_and_keep_its_prompt(seed, labels_everywhere):
    chat = encode_chat(TURNS, CHAT)
    row = RepeatableText(Example.plain(chat.tokens) if labels_everywhere else chat, CHAT).row(
        UNITS, None, 256, 0, Random(seed)
    )
    prompt, _, answer = CHAT.decode(row.tokens, keep_special=True).rpartition("<|turn|>assistant\n")
    assert prompt.endswith(("Who hid it?<|end|>\n", "Why?<|end|>\n"))
    assert not any(mark in answer for mark in ("<|", "Tell", "Why"))


@given(st.integers(0, 999))
def test_repeats_never_cross_packed_texts(seed):
    row = repeatable("Aa aa. Aa a aa.</s>Bb bb. Bb b bb.").row(UNITS, 40, 256, 0, Random(seed))
    text = PLAIN.decode(row.tokens, keep_special=True).lower()
    assert ("a" in text) != ("b" in text)
    assert "</s>" not in text


def test_a_batch_is_taken_apart_at_padding_and_at_restarts():
    batch = {
        "input_ids": [[0, 5, 6, 7, 8]],
        "attention_mask": [[0, 1, 1, 1, 1]],
        "position_ids": [[0, 0, 1, 0, 1]],
        "labels": [[-100, -100, 6, -100, 8]],
    }
    examples = examples_in_batch({key: torch.tensor(value) for key, value in batch.items()}, seq2seq=False)
    assert list(examples) == [Example.plain([5, 6]), Example.plain([7, 8])]


def watched(tokens, prompt=(1,), is_number=None, reference=()):
    watch = RepeatWatch.for_data(Prompt(list(prompt), reference=list(reference)), 3, is_number)
    for token in tokens:
        watch.write(token, watch.repeats().get(token, -1))
    return watch.row().previous[len(prompt) :]


@given(st.lists(st.integers(5, 7), max_size=30))
def test_mined_repeats_are_the_tokens_that_complete_an_earlier_ngram(tokens):
    expected = [
        max((1 + old for old in range(2, at) if tokens[old - 2 : old + 1] == tokens[at - 2 : at + 1]), default=-1)
        for at in range(len(tokens))
    ]
    assert watched(tokens) == expected


def test_near_repeats_and_counters_are_mined():
    counted, changed = [5, 101, 6, 5, 102, 6], [5, 6, 7, 8, 9, 5, 6, 7, 20, 9]
    assert (watched(counted)[-1], watched(changed)[-1]) == (-1, -1)
    assert [watched(tokens, is_number=lambda token: token > 100)[-1] for tokens in (counted, changed)] == [3, 5]


def test_quoting_the_prompt_or_continuing_repetitive_data_is_not_mined():
    assert set(watched([5, 6, 7], prompt=[5, 6, 7])) == {-1}
    assert set(watched([5, 6, 7, 8, 5, 6, 7, 9], reference=[5, 6, 7, 1] * 5)) == {-1}
    assert max(watched([5, 6] * 30, reference=[5, 6, 7, 1] * 5)) > 0


def mined(net, config, text):
    memory = Memory([Example.plain(PLAIN.encode(text))])
    source = build_recipe(config)[-1].sources[-1]
    return source.rows(Update(net, PLAIN, {2}, seed=0, step=0, micro_batches=[[]], size=4, memory=memory))[0]


@pytest.mark.parametrize("steer", [0, 1])
def test_steering_writes_around_the_repeats_that_it_marks(steer):
    config = DittoConfig.preset("v0.1", mined_tokens=12, mined_prefix=(4,), steer=steer)
    rows = mined(tiny.looping_model(), config, tiny.prose(0, 2))
    assert all(max(row.previous) > 0 for row in rows)
    assert [any(completes_earlier_ngram(row.tokens[row.start :], 3)) for row in rows] == [not steer] * 4


def test_in_a_lapse_the_repeats_are_written_in_spite_of_the_steering():
    config = DittoConfig.preset("prose", mined_tokens=12, mined_prefix=(4,), steer=1, lapse=1)
    rows = mined(tiny.looping_model(), config, tiny.prose(0, 2))
    marks = [
        (row.tokens[at], row.tokens[earlier]) for row in rows for at, earlier in enumerate(row.previous) if earlier >= 0
    ]
    assert len(marks) > 4
    assert all(written == penalised for written, penalised in marks)


def prose_copy_rows(**settings):
    (source,) = build_recipe(DittoConfig.preset("prose", **settings))[1].sources
    net, memory = tiny.model(max_position_embeddings=4096), Memory([Example.plain(PLAIN.encode(tiny.prose(0)))])
    (rows,) = source.rows(Update(net, PLAIN, {2}, seed=0, step=0, micro_batches=[[]], size=6, memory=memory))
    return rows


@pytest.mark.parametrize("share", [0, 1])
def test_copy_rows_that_are_tasks_learn_what_the_answer_copies_from_the_prompt(share):
    rows = prose_copy_rows(copy_tasks=share)
    assert [row.start > 10 for row in rows] == [bool(share)] * 6
    assert all(any(row.copied[row.start :]) for row in rows)


@pytest.mark.parametrize("whole", [False, True])
def test_whole_tasks_learn_every_token_of_an_answer_and_change_no_other_copy_row(whole):
    assert all(all(row.copied[row.start :]) for row in prose_copy_rows(copy_tasks=1, whole_tasks=whole)) == whole
    assert prose_copy_rows(copy_tasks=0, whole_tasks=whole) == prose_copy_rows(copy_tasks=0, whole_tasks=not whole)


def test_ul_seq_penalises_each_token_inside_a_repeated_4_gram():
    config = DittoConfig.preset("ul_token_seq", mined_tokens=30, mined_prefix=(4,))
    for row in [row for net in (tiny.model(), tiny.looping_model()) for row in mined(net, config, tiny.prose(0))]:
        grams = [row.tokens[at : at + 4] for at in range(row.start, len(row.tokens) - 3)]
        inside = {row.start + at + step for at, gram in enumerate(grams) if gram in grams[:at] for step in range(4)}
        assert {at for at, earlier in enumerate(row.previous) if earlier >= 0} == inside
        assert all(row.tokens[at] == row.tokens[row.previous[at]] for at in inside)
    assert inside


@pytest.mark.parametrize("form", dict.fromkeys(FORMS))
def test_every_copy_form_holds_repeats(form):
    texts = [form(Material(STORY, Random(seed))) for seed in range(100)]
    # A narrow table with only tabs between its cells can have none.
    assert sum(any(completes_earlier_ngram(PLAIN.encode(text), 3)) for text in texts) >= 90


def test_a_chat_model_meets_copy_rows_inside_and_outside_its_template():
    assert {copy_row([], CHAT, 64, Random(seed)).tokens[0] == 1 for seed in range(20)} == {True, False}
