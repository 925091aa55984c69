"""The real chat templates that TRL ships, on a tiny tokenizer."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from random import Random

import pytest

from ditto.data.chat import encode_chat
from ditto.data.prompts import answer_prompt, mining_prompt
from ditto.data.vocabulary import Vocabulary
from tests import tiny

pytestmark = pytest.mark.skipif(find_spec("trl") is None, reason="needs the trl extra")

TEMPLATES = ["llama3", "llama3_1", "gemma", "gemma3", "mistral", "qwen2_5", "qwen3", "deepseek_r1_distill", "gptoss"]
ASK = {"role": "user", "content": "Who hid it?"}
TURNS = [ASK, {"role": "assistant", "content": "A baker."}, {"role": "user", "content": "Why?"}]
TOOLS = [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": {"type": "object"}}}]


@cache
def vocabulary_with(name):
    tokenizer = tiny.tokenizer()
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    tokenizer.chat_template = (folder / f"{name}.jinja").read_text("utf-8")
    marks = set(re.findall(r"<[|｜][^<>\s]+[|｜]>|<(?:start|end)_of_turn>", tokenizer.chat_template))
    tokenizer.add_tokens(sorted(marks), special_tokens=True)
    return Vocabulary(tokenizer, [tokenizer.convert_tokens_to_ids(mark) for mark in marks & {"<|call|>"}])


def learned(example, vocabulary):
    tokens = [token for token, is_learned in zip(example.tokens, example.learned, strict=True) if is_learned]
    return vocabulary.decode(tokens, keep_special=True)


def live_prompt(vocabulary, messages):
    return vocabulary.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_answers_are_learned_and_prompts_are_the_live_ones(name):
    vocabulary, chat = vocabulary_with(name), [*TURNS, {"role": "assistant", "content": "He wanted bread."}]
    example = encode_chat(chat, vocabulary)
    assert example.tokens == vocabulary.tokenizer.apply_chat_template(chat)["input_ids"]
    assert re.fullmatch(r" ?A baker\.<[^<>]+> ?He wanted bread\.<[^<>]+>", learned(example, vocabulary))
    prompt = live_prompt(vocabulary, TURNS)
    assert answer_prompt(example, vocabulary).tokens == prompt
    assert mining_prompt(example, vocabulary, 8, Random(0)).tokens[: len(prompt)] == prompt


@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_reasoning_is_learned_and_not_given_away(name):
    vocabulary = vocabulary_with(name)
    example = encode_chat([ASK, {"role": "assistant", "content": "A baker.", "reasoning_content": "Hm."}], vocabulary)
    assert re.fullmatch(r"<.*Hm\..*A baker\.<[^<>]+>", learned(example, vocabulary), re.DOTALL)
    assert answer_prompt(example, vocabulary).tokens == live_prompt(vocabulary, [ASK])


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5", "qwen3", "gptoss"])
def test_calls_are_learned_and_their_results_are_not(name):
    vocabulary = vocabulary_with(name)
    call = {"type": "function", "function": {"name": "find", "arguments": {"thing": "map"}}}
    chat = [
        ASK,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "RESULT"},
        {"role": "assistant", "content": "A baker."},
    ]
    example = encode_chat(chat, vocabulary, TOOLS)
    assert example.tokens == vocabulary.tokenizer.apply_chat_template(chat, tools=TOOLS)["input_ids"]
    text = learned(example, vocabulary)
    assert re.search(r'find.*\{"thing": "map"\}.*A baker\.', text, re.DOTALL)
    assert not any(word in text for word in ("RESULT", "Finds", "Who hid"))


def test_many_turns_need_two_renderings(monkeypatch):
    vocabulary, calls = Vocabulary(tiny.tokenizer(chat=True)), []
    render = vocabulary.tokenizer.apply_chat_template
    monkeypatch.setattr(vocabulary.tokenizer, "apply_chat_template", lambda *a, **k: calls.append(1) or render(*a, **k))
    example = encode_chat(TURNS[:2] * 50, vocabulary)
    assert (learned(example, vocabulary), len(calls)) == ("A baker.<|end|>" * 50, 2)
