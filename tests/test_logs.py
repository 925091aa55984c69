"""Servers' logs and data sets: what is scored, what is learned, and what is only a prompt."""

import csv
import json
from random import Random

import pytest

from ditto import score
from ditto.cli.main import main
from ditto.data.corpus import DataConfig, Encoder, NoPromptsError, build_corpus, evaluation_set
from ditto.data.examples import IGNORE
from ditto.data.prompts import evaluation_prompts, mining_prompt
from ditto.data.vocabulary import Vocabulary
from ditto.io.reading import ReadOptions, Source
from ditto.io.replies import replies
from tests import tiny

CHAT, PLAIN = Vocabulary(tiny.tokenizer(chat=True)), Vocabulary(tiny.tokenizer())
ASK, FINE, STUCK = "Who hid the map?", "A baker hid it.", "I will look once more. " * 30
USER = {"role": "user", "content": ASK}
PROMPT = f"<s><|turn|>user\n{ASK}<|end|>\n<|turn|>assistant\n"


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def completion(content, **more):
    return {"id": "c1", "model": "big one", "choices": [{"index": 0, "message": assistant(content, **more)}]}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


LOGS = {
    "proxy": lambda text: {"request": {"messages": [USER]}, "response": completion(text)},
    "bodies as text": lambda text: {
        "request": json.dumps({"messages": [USER]}),
        "response": json.dumps(completion(text)),
    },
    "batch": lambda text: {"custom_id": "a", "body": {"messages": [USER]}, "response": {"body": completion(text)}},
    "text completion": lambda text: {"prompt": ASK, "object": "text_completion", "choices": [{"text": text}]},
    "second choice": lambda text: {"prompt": ASK, "choices": [{"text": FINE}, {"text": text}]},
    "reasoning": lambda text: {"messages": [USER], **completion(None, reasoning=text)},
    "call": lambda text: {"messages": [USER], **completion(None, tool_calls=[call("note", text=text)])},
    "responses": lambda text: {
        "input": ASK,
        "object": "response",
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINE}]},
        ],
    },
    "vllm": lambda text: {"request_id": "0", "prompt": ASK, "outputs": [{"index": 0, "text": text}]},
    "llama.cpp": lambda text: {"content": text, "prompt": ASK, "stop": True, "tokens_predicted": 9},
    "ollama generate": lambda text: {"model": "m", "prompt": ASK, "response": text, "done": True, "context": [1, 2]},
    "ollama chat": lambda text: {"messages": [USER], "message": assistant("", thinking=text), "done": True},
    "anthropic": lambda text: {
        "params": {"messages": [USER]},
        "result": {"message": {"type": "message", **assistant([{"type": "thinking", "thinking": text}])}},
    },
    "gemini": lambda text: {
        "request": {"contents": [{"role": "user", "parts": [{"text": ASK}]}]},
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]},
    },
    "model answer": lambda text: {"question": ASK, "model_answer": text},
}
DATA_SETS = {
    "sharegpt": lambda text: {"conversations": [{"from": "human", "value": ASK}, {"from": "gpt", "value": text}]},
    "bare turns": lambda text: [USER, assistant(text)],
    "preference": lambda text: {"prompt": ASK, "chosen": text, "rejected": "No."},
    "preference turns": lambda text: {"prompt": ASK, "chosen": [USER, assistant(text)], "rejected": [USER]},
    "question": lambda text: {"id": "q 1", "question": ASK, "response": text},
    "turns in columns": lambda text: {"prompt": [USER], "completion": [assistant(text)]},
}
FORMS = LOGS | DATA_SETS


@pytest.fixture
def saved_as(tmp_path):
    def save(*records, name="log.jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
        return tmp_path / name

    return save


@pytest.fixture
def corpus_of(tmp_path):
    def build(path, vocabulary=CHAT, positions=2000, **config):
        config = DataConfig(**config)
        source, encoder = Source(str(path), config, "causal"), Encoder(vocabulary, config, False, positions)
        return build_corpus(source, encoder, 32, 32, tmp_path)

    return build


def spelled(tokens):
    return CHAT.decode([token for token in tokens if token != IGNORE], keep_special=True)


def learned(corpus):
    return "".join(spelled(row["labels"]) for row in corpus.train)


@pytest.mark.parametrize("form", FORMS)
def test_the_answer_is_scored_in_every_form(saved_as, cli, form):
    result = cli("score", saved_as(FORMS[form](STUCK), FORMS[form](FINE)))
    assert [bool(loop) for loop in result["loops"]] == [True, False]
    assert [(record["prompt"], record["where"][-6:]) for record in result["looping"]] == [(ASK, "line 1")]


@pytest.mark.parametrize("form", FORMS)
def test_a_loop_is_never_learned_and_a_log_gives_only_prompts(saved_as, corpus_of, form):
    corpus = corpus_of(saved_as(FORMS[form](STUCK), FORMS[form](FINE)))
    assert learned(corpus) == ("" if form in LOGS else f"{FINE}<|end|>")
    assert (corpus.has_answers, corpus.human, corpus.is_chat, corpus.held_out) == (form not in LOGS, False, True, False)
    (row,) = corpus.logged_loops
    assert spelled(row.tokens[: row.start]) == PROMPT
    assert STUCK.strip() in spelled(row.tokens[row.start :])


def test_the_reported_cases(real_data, cli, corpus_of):
    paths = sorted((real_data.parent / "cases" / "logs").iterdir())
    assert len(paths) >= 8
    for path in paths:
        assert [bool(loop) for loop in cli("score", path)["loops"]] == [True, False], path
        if path.stem == "chat_completion":
            with pytest.raises(NoPromptsError, match="no prompts"):
                corpus_of(path)
            continue
        corpus = corpus_of(path)
        assert "again" not in learned(corpus)
        assert len(corpus.logged_loops) == 1


@pytest.mark.parametrize(
    ("name", "count", "read"),
    [
        ("prompts/gsm8k_test.jsonl", 1319, "question as prompt, answer as answer"),
        ("prompts/ifeval.jsonl", 541, "prompt as prompt"),
        ("prompts/mbpp.jsonl", 974, "text as prompt, code as answer"),
        ("prompts/self_instruct.jsonl", 252, "instances.0.output as answer"),
        ("outputs/qwq_32b_math.json", 52, "model_answer as answer"),
    ],
)
def test_real_files_need_no_flag(real_data, name, count, read):
    source = Source(str(real_data / name), purpose="causal")
    assert sum(1 for _ in source.documents()) == count
    assert read in source.describe_fields()


def test_streamed_chunks_are_one_answer(saved_as, tmp_path):
    words = ["A baker", " hid", " it."]
    ollama = [{"model": "m", "message": assistant(word), "done": word == " it."} for word in words]
    assert [document.text for document in Source(str(saved_as(*ollama, *ollama))).documents()] == [FINE, FINE]
    chunks = [
        {"id": name, "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": word}}]}
        for word in words
        for name in "ab"
    ]
    (tmp_path / "events.txt").write_text("".join(f"data: {json.dumps(c)}\n\n" for c in chunks) + "data: [DONE]\n")
    assert [document.text for document in Source(str(tmp_path / "events.txt")).documents()] == [FINE, FINE]


def test_a_failed_request_is_missing(saved_as, cli):
    result = cli("score", saved_as({"id": "a", "error": {"message": "Too many requests."}}, completion(FINE)))
    assert (result["count"], result["missing"]) == (1, 1)


def test_a_response_in_a_csv_cell(tmp_path, cli):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["prompt", "response"], [ASK, json.dumps(completion(STUCK))]])
    assert cli("score", tmp_path / "a.csv")["looping"][0]["prompt"] == ASK


@pytest.mark.parametrize("column", ["runs.1.said", "runs[-1].said", "Runs.said"])
def test_a_column_reaches_into_lists(saved_as, cli, column):
    result = cli("score", saved_as({"runs": [{"said": FINE}, {"said": STUCK}]}), "--column", column)
    assert len(result["loops"]) == len(result["looping"]) == 1


@pytest.mark.parametrize(
    ("calls", "results", "copies"),
    [
        ("aaa", "xxx", 3),
        ("aa", "xx", 0),
        ("aaa", "xyz", 0),
        ("aaaaa", "vwxyz", 5),
        ("ababab", "xyxyxy", 3),
        ("abcdef", "xxxxxx", 0),
    ],
)
def test_equal_calls_across_turns(saved_as, calls, results, copies):
    turns = [USER]
    for key, result in zip(calls, results, strict=True):
        turns += [assistant(None, tool_calls=[call("get", key=key)]), {"role": "tool", "content": result}]
    (document,) = Source(str(saved_as({"messages": [*turns, assistant(FINE)]}))).documents()
    (reply,) = replies(document.messages)
    assert (reply.loop.copies if reply.loop else 0) == copies
    assert not copies or reply.text[reply.loop.start : reply.loop.end].count("get(") == len(calls)


@pytest.mark.parametrize("record", [{"prompt": ASK}, {"messages": [USER]}, {"url": "/v1", "body": {"input": ASK}}])
def test_prompts_go_through_the_template_and_are_not_scored(saved_as, corpus_of, mistake, record):
    corpus = corpus_of(saved_as(record))
    (prompt,) = evaluation_prompts(corpus.test, CHAT, 5, 4, 4)
    assert (spelled(prompt.tokens), prompt.reference, prompt.expects_end) == (PROMPT, [], True)
    assert mining_prompt(corpus.test[0], CHAT, 4, Random(0)) == prompt
    assert (learned(corpus), corpus.human) == ("", False)
    assert "no answers" in mistake("score", saved_as(record))


def test_prompts_in_a_plain_file_and_with_the_template_applied(tmp_path, saved_as, corpus_of):
    (tmp_path / "asks.txt").write_text(ASK)
    assert spelled(corpus_of(tmp_path / "asks.txt", layout="prompts").test[0].tokens) == PROMPT
    assert spelled(corpus_of(saved_as({"prompt": PROMPT})).test[0].tokens) == PROMPT


def test_a_logged_prompt_is_never_on_both_sides(saved_as, corpus_of):
    records = [{"prompt": f"Task {n % 20}?", "outputs": [f"Answer {n}."]} for n in range(60)]
    corpus = corpus_of(saved_as(*records))
    held = [spelled(example.tokens) for example in corpus.validation + corpus.test]
    train = {spelled(row["input_ids"]) for row in corpus.train}
    assert (len(train), len(held), len(train | set(held)), corpus.held_out) == (16, 4, 20, True)


def test_a_model_with_no_template_learns_the_completion(saved_as, corpus_of):
    path = saved_as({"prompt": ASK, "completion": f" {FINE}", "tags": ["a", "b"]}, name="one.json")
    (row,) = corpus_of(path, PLAIN).train
    assert (spelled(row["input_ids"]), spelled(row["labels"])) == (f"{ASK} {FINE}</s>", f" {FINE}</s>")


def test_what_stands_beside_a_question_reaches_the_conversation(saved_as):
    record = {"system": "S", "history": [["Q", "A"]], "context": "C", "question": ASK, "answer": FINE}
    (document,) = Source(str(saved_as(record)), purpose="causal").documents()
    assert [tuple(turn.values()) for turn in document.request] == [
        *[("system", "S"), ("user", "Q"), ("assistant", "A"), ("user", f"{ASK}\n\nC")]
    ]
    assert document.answer == FINE


def test_a_long_prompt_is_kept_whole_or_left_out_aloud(saved_as, corpus_of, caplog):
    records = [{"system": tiny.prose(0, size), "prompt": ASK, "completion": FINE} for size in (20, 200)]
    corpus = corpus_of(saved_as(*records), positions=400, max_prompted_length=40)
    (row,) = corpus.train
    assert spelled(row["input_ids"]) == f"<s><|turn|>system\n{tiny.prose(0, 20)}<|end|>\n{PROMPT[3:]}"
    assert not corpus.has_answers
    assert "1 prompts are longer than the model can read" in caplog.text


def test_outputs_with_no_prompts_lose_their_loops_and_are_not_human(saved_as):
    source = Source(str(saved_as({"response": STUCK}, {"response": FINE})), ReadOptions(), "causal")
    examples, human, *_ = evaluation_set(source, Encoder(PLAIN, DataConfig(), False), 99)
    assert ([spelled(example.tokens) for example in examples], human) == ([f"{FINE}</s>"], False)


def test_the_share_lost_to_loops():
    result = score([STUCK, FINE])
    (loop, _) = result["loops"]
    assert result["lost_to_loops"] == (loop["end"] - loop["onset"]) / len(STUCK + FINE)
    assert result["lost_to_loops"] == pytest.approx(29 * 23 / len(STUCK + FINE), abs=0.01)


def test_the_report_and_the_terminal_obey_nothing_in_the_data(saved_as, tmp_path, capsys, mistake):

    evil = "\x1b[2J\x9b<script>"
    path = saved_as({"id": evil, "prompt": evil, "response": f"{evil} again " * 40}, name="\x1b[31m.jsonl")
    assert main(["score", str(path), "--out", str(tmp_path / "out")]) == 0
    shown = "".join(capsys.readouterr())
    shown += mistake("score", saved_as({f"a{evil}": FINE, "b": FINE}))
    assert "response as answer" in shown
    assert "(line 1)" in shown
    assert not {"\x1b", "\x9b"} & set(shown)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in page
    assert "1 of 1 texts loop" in page
    assert json.loads((tmp_path / "out" / "results.json").read_text())["loop_rate"] == 1


def test_a_run_is_not_overwritten(saved_as, tmp_path, mistake):
    (tmp_path / "config.yaml").touch()
    assert "another folder" in mistake("score", saved_as({"text": FINE}), "--out", tmp_path)
