"""Generating through a server that speaks OpenAI's API."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tqdm.auto import tqdm

from ditto.data.examples import Prompt
from ditto.errors import DittoError, require_extra
from ditto.generation.decoding import Decoding
from ditto.generation.interface import Completion, Finish
from ditto.generation.journal import Journal
from ditto.seeding import fingerprint
from ditto.storage import Json

_KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES = 5
# A long answer may wait behind many others.
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 3600
_LONGEST_QUOTE = 300
_LOCAL_SETTINGS = ("min_new_tokens", "no_repeat_ngram_size", "repetition_penalty", "dry", "stop_at_loop", "cut_at_loop")
_OWN_ENDINGS = ("stop", "eos", "tool_calls", "function_call")


class ServerGenerator:
    """A `Generator` that asks a server. A key, if the server needs one, is read from OPENAI_API_KEY.

    Args:
        url: the root of the API, such as http://localhost:8000/v1.
        model: the model's name on the server. It may be left out if the server has only one.
        concurrency: how many requests are open at a time.
        journal: a file that keeps each answer as it arrives. A request that is answered there is not sent again.
    """

    def __init__(self, url: str, model: str | None = None, concurrency: int = 8, journal: Path | None = None) -> None:
        require_extra("openai", "Generating through a server")
        import openai

        _check_url(url)
        if concurrency < 1:
            raise DittoError(f"concurrency must be at least 1, not {concurrency}.")
        self.url = url.rstrip("/")
        self._given_model = model
        self._concurrency = concurrency
        self._journal = Journal(journal)
        self._client: Any = openai.OpenAI(
            base_url=self.url,
            # The client insists on a key, even for a server that has none.
            api_key=_key() or "none",
            max_retries=_RETRIES,
            timeout=openai.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS),
        )

    @cached_property
    def model(self) -> str:
        """The name that was given, or else that of the server's only model."""
        if self._given_model:
            return self._given_model
        with self._explaining_failures():
            names = sorted(str(model.id) for model in self._client.models.list().data)
        if len(names) != 1:
            raise DittoError(f"{self.url} serves {', '.join(names) or 'no model by name'}. Say which model to ask.")
        return names[0]

    def complete(
        self, prompts: Sequence[Prompt], decoding: Decoding, seed: object = 0, description: str = "Generating"
    ) -> list[Completion]:
        _check_expressible(decoding)
        requests = [
            {**_content(prompt), **_settings(decoding, fingerprint(seed, "sampling", index)), "model": self.model}
            for index, prompt in enumerate(prompts)
        ]
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            pending = [pool.submit(self._answer, request) for request in requests]
            for finished in tqdm(as_completed(pending), desc=description, total=len(pending), leave=False):
                finished.result()
        finally:
            # After a failure nothing new is sent, and the open requests still reach the journal.
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in pending]

    def count_tokens(self, text: str) -> int:
        """By the server's tokenizer, with any marks that it adds."""
        with self._explaining_failures():
            return int(self._client.completions.create(model=self.model, prompt=text, max_tokens=1).usage.prompt_tokens)

    def _answer(self, request: Json) -> Completion:
        # Two servers may give one name to different weights.
        addressed = {**request, "url": self.url}
        if (completion := self._journal.get(addressed)) is None:
            completion = self._send(request)
            self._journal.add(addressed, completion)
        return completion

    def _send(self, request: Json) -> Completion:
        is_chat = "messages" in request
        with self._explaining_failures():
            response = (self._client.chat if is_chat else self._client).completions.create(**request)
            choice = response.choices[0]
            text = _whole_text(choice.message) if is_chat else choice.text
            finish: Finish = "end" if choice.finish_reason in _OWN_ENDINGS else "length"
            return Completion(text, [], finish, int(response.usage.completion_tokens))

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """The client's errors are not chained, since a server may quote the key in them."""
        import openai

        try:
            yield
        except openai.APIConnectionError:
            raise DittoError(f"No answer from {self.url}. Check the address, and that the server is running.") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            cause = "refused the key" if _key() else "needs a key"
            raise DittoError(f"{self.url} {cause}. Set {_KEY_VARIABLE} to one that it accepts.") from None
        except openai.APIStatusError as error:
            said = error.response.text.replace(_key(), "[key]") if _key() else error.response.text
            advice = " Check the model's name, and that the address ends in /v1." if error.status_code == 404 else ""
            raise DittoError(f"{self.url} answered {error.status_code}: {said[:_LONGEST_QUOTE]}{advice}") from None
        except (AttributeError, IndexError, TypeError, json.JSONDecodeError) as error:
            # The client does not validate what it receives.
            raise DittoError(
                f"{self.url} does not answer in the form of OpenAI's API, with choices and usage. "
                "Check that the address ends in /v1."
            ) from error


def _key() -> str:
    key = os.environ.get(_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise DittoError(f"{_KEY_VARIABLE} has characters that a key cannot have. Set it again.")
    return key


def _check_url(url: str) -> None:
    """The messages leave the address out, since it may hold a secret."""
    if any(mark in url for mark in "@?#"):
        raise DittoError(f"The server's address must have no user, password or query. Put a key in {_KEY_VARIABLE}.")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise DittoError("The server's address must look like http://localhost:8000/v1.")


def _check_expressible(decoding: Decoding) -> None:
    refused = [name for name in _LOCAL_SETTINGS if getattr(decoding, name) != getattr(Decoding, name)]
    if decoding.decoding in ("beam", "top-k"):
        refused.insert(0, f"{decoding.decoding} decoding")
    if refused:
        raise DittoError(f"OpenAI's API has no {' and no '.join(refused)}. Leave that out, or use a local model.")


def _content(prompt: Prompt) -> Json:
    if prompt.messages:
        return {"messages": list(prompt.messages), **({"tools": list(prompt.tools)} if prompt.tools else {})}
    if not prompt.text:
        raise DittoError("A server cannot read a prompt that is only token ids. Give messages or text.")
    return {"prompt": prompt.text}


def _settings(decoding: Decoding, seed: int) -> Json:
    settings: Json = {"max_tokens": decoding.new_tokens, "temperature": decoding.sampling_temperature}
    if decoding.sampling_temperature:
        # Some servers hold a seed in 32 bits.
        settings |= {"top_p": decoding.top_p if decoding.decoding == "top-p" else 1.0, "seed": seed % 2**31}
    return settings


def _whole_text(message: Any) -> str:
    """Reasoning, answer and tool calls, since a loop may be in any of them."""
    calls = [f"{call.function.name}({call.function.arguments})" for call in message.tool_calls or ()]
    answer = "\n".join(part for part in (message.content, *calls) if part)
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    if not reasoning:
        return answer
    return f"<think>{reasoning}</think>{answer}" if answer else f"<think>{reasoning}"
