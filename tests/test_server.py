import json
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier, Thread

import pytest

from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation import server
from ditto.generation.decoding import Decoding
from ditto.generation.interface import Completion
from ditto.generation.local import LocalGenerator
from ditto.generation.server import ServerGenerator
from tests import tiny
from tests.serving import free_port

KEY = "made-up-key-123"
GREEDY = Decoding(new_tokens=6)
TEXTS = [Prompt([], text=text) for text in "abcd"]
CHAT = Prompt([], messages=({"role": "user", "content": "Hi"},), tools=({"type": "function"},))


def reply(finish_reason="stop", **choice):
    return 200, {"choices": [{"finish_reason": finish_reason, **choice}], "usage": {"completion_tokens": 3}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.respond(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorization = self.headers["Authorization"]
        self.respond(*self.server.answer(request))

    def respond(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def made_up_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def mock():
    """A server that says each prompt in capitals, until a test gives it another `answer`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.url, made.models, made.requests = f"http://127.0.0.1:{made.server_port}/v1", ["only"], []
        made.answer = lambda request: reply(text=request["prompt"].upper())
        Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


def refusal(url, prompts=TEXTS[:1], decoding=GREEDY, **settings):
    with pytest.raises(DittoError) as caught:
        ServerGenerator(url, **settings).complete(prompts, decoding)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_a_real_server_writes_what_the_local_model_writes(served):
    tokenizer, texts = tiny.tokenizer(chat=True), [tiny.prose(seed, 1) for seed in range(3)]
    chats = [({"role": "user", "content": text},) for text in texts]
    prompts = [Prompt(tokenizer(text)["input_ids"], text=text) for text in texts] + [
        Prompt(tokenizer.apply_chat_template(list(chat), add_generation_prompt=True)["input_ids"], messages=chat)
        for chat in chats
    ]
    generator = ServerGenerator(served.url)
    local = LocalGenerator(tiny.model(), Vocabulary(tokenizer), {2}).complete(prompts, GREEDY)
    expected = [Completion(done.text, [], done.finish, done.length + (done.finish == "end")) for done in local]
    assert generator.complete(prompts, GREEDY) == expected
    assert {done.finish for done in expected} == {"end", "length"}
    assert generator.model == served.model
    assert "ends in /v1" in refusal(served.url.removesuffix("/v1"))


def test_requests_are_open_together_and_answers_come_in_order(mock):
    all_open, answer = Barrier(len(TEXTS), timeout=30), mock.answer
    mock.answer = lambda request: (all_open.wait(), answer(request))[1]
    assert [done.text for done in ServerGenerator(mock.url).complete(TEXTS, GREEDY)] == list("ABCD")
    assert mock.authorization == f"Bearer {KEY}"


def test_a_busy_server_is_asked_again(mock):
    mock.answer = lambda _: [(429, {}), (503, {}), reply("length", text="x")][len(mock.requests) - 1]
    assert ServerGenerator(mock.url).complete(TEXTS[:1], GREEDY) == [Completion("x", [], "length", 3)]


def test_an_interrupted_run_asks_only_for_the_rest(mock, tmp_path):
    journal, answer = tmp_path / "run" / "journal.jsonl", mock.answer
    mock.answer = lambda request: answer(request) if request["prompt"] in "ab" else (500, {"error": "broken"})
    assert "answered 500" in refusal(mock.url, TEXTS, concurrency=1, journal=journal)
    journal.write_text(journal.read_text() + '{"version": 1, "requ')
    mock.answer, mock.requests = answer, []
    for _ in range(2):
        completions = ServerGenerator(mock.url, journal=journal).complete(TEXTS, GREEDY)
        assert completions == [Completion(text, [], "end", 3) for text in "ABCD"]
        assert sorted(request["prompt"] for request in mock.requests) == ["c", "d"]
    ServerGenerator(mock.url, journal=journal).complete(TEXTS, Decoding(new_tokens=7))
    assert len(mock.requests) == 2 + len(TEXTS)
    assert KEY not in journal.read_text()


@pytest.mark.parametrize(
    ("line", "message"), [("oops", "Line 1 of"), ("[]", "Line 1 of"), ('{"version": 9}', "Upgrade")]
)
def test_a_journal_that_cannot_be_read_is_refused_and_kept(mock, tmp_path, line, message):
    (journal := tmp_path / "journal.jsonl").write_text(f"{line}\nrest")
    assert message in refusal(mock.url, journal=journal)
    assert journal.read_text() == f"{line}\nrest"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": "Yes", "reasoning_content": "Hm"}, "<think>Hm</think>Yes"),
        ({"content": None, "reasoning": "Hm"}, "<think>Hm"),
        ({"tool_calls": [{"type": "function", "function": {"name": "add", "arguments": "{}"}}]}, "add({})"),
    ],
)
def test_reasoning_and_tool_calls_are_part_of_the_text(mock, message, text):
    mock.answer = lambda _: reply("tool_calls", message=message)
    assert ServerGenerator(mock.url, "named").complete([CHAT], GREEDY) == [Completion(text, [], "end", 3)]
    sent = {"messages": [*CHAT.messages], "tools": [*CHAT.tools], "model": "named", "max_tokens": 6, "temperature": 0}
    assert mock.requests == [sent]


def test_each_sample_has_its_own_seed(mock):
    ServerGenerator(mock.url).complete(TEXTS[:1] * 3, Decoding(decoding="top-p", top_p=0.8, temperature=0.6))
    assert {(request["top_p"], request["temperature"]) for request in mock.requests} == {(0.8, 0.6)}
    assert len({request["seed"] for request in mock.requests}) == 3


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"decoding": "beam"}, "beam"),
        ({"decoding": "top-k"}, "top-k"),
        ({"dry": True, "repetition_penalty": 1.1}, "repetition_penalty and no dry"),
        ({"stop_at_loop": True}, "stop_at_loop"),
    ],
)
def test_settings_that_the_api_lacks_are_refused_by_name(mock, settings, name):
    assert name in refusal(mock.url, decoding=Decoding(**settings))
    assert not mock.requests


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {"error": f"{KEY} is wrong"}), "refused the key"),
        ((400, {"error": f"too long for {KEY}"}), "too long for [key]"),
        ((200, {"choices": [{"text": "no usage"}]}), "with choices and usage"),
    ],
)
def test_a_failure_is_explained_without_the_key(mock, answer, message):
    mock.answer = lambda _: answer
    assert message in refusal(mock.url)


def test_other_mistakes_name_their_cause(mock, monkeypatch):
    monkeypatch.setattr(server, "_RETRIES", 0)
    assert "server is running" in refusal(f"http://127.0.0.1:{free_port()}/v1")
    assert "must look like" in refusal(mock.url.removeprefix("http://"))
    assert "no user, password or query" in refusal(mock.url.replace("//", f"//me:{KEY}@"))
    assert "no user, password or query" in refusal(f"{mock.url}?key={KEY}")
    assert "only token ids" in refusal(mock.url, [Prompt([5])])
    mock.models = ["small", "large"]
    assert "large, small" in refusal(mock.url)


def curing(saved, folder, url):
    command = ["train", saved / "chat", "--out", folder, "--endpoint", url, "--max_steps", 2, "--checks", 0]
    command += ["--answer-tokens", 12, "--answers-per-round", 4, "--answer-reuse", 1, "--task-share", 0]
    return [*command, "--prompts", 2, "--new-tokens", 8, "--task-count", 0, "--probe-sentences", 0]


def test_a_real_server_writes_the_first_round_of_a_cure(cli, served, saved, tmp_path):
    results = cli(*curing(saved, tmp_path, served.url), "--endpoint-model", served.model)
    asked = (tmp_path / "mined" / "served.jsonl").read_text().splitlines()
    trained_on = (tmp_path / "mined" / "model" / "update-0.jsonl").read_text().splitlines()
    assert (len(asked), len(trained_on), results["training"]["history"][-1]["mined_answers"]) == (4, 4, 0)


def test_a_server_with_another_tokenizer_is_refused(mistake, mock, saved, tmp_path):
    mock.answer = lambda request: (200, {"choices": [], "usage": {"prompt_tokens": 1}})
    assert "reads a prompt as 1 tokens" in mistake(*curing(saved, tmp_path, mock.url))
