"""Scoring the records of a file: each of their answers, with its reasoning and tool calls."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from ditto.io.document import Document
from ditto.io.replies import replies
from ditto.metrics.scoring import score_with_loops
from ditto.storage import Json
from ditto.text.loops import Loop, find_loop

_EXCERPT_CHARACTERS = 300


class _Answer(NamedTuple):
    text: str
    loop: Loop | None
    prompt: str | None = None


def score_records(documents: Sequence[Document], references: Sequence[Document] | None = None) -> Json:
    """What `score` gives for all the answers, but with one entry of `loops` per record, and the records that loop."""
    answers = [list(map(_answer, document.choices)) for document in documents]
    summaries = None
    if references is not None:
        pairs = [
            (_final_text(choice), _final_text(reference))
            for document, reference in zip(documents, references, strict=True)
            for choice in document.choices
        ]
        summaries = ([text for text, _ in pairs], [reference for _, reference in pairs])
    every = [answer for choices in answers for answer in choices]
    result = score_with_loops([answer.text for answer in every], [answer.loop for answer in every], summaries)
    loops: list[Json | None] = [None] * len(documents)
    looping = []
    for index, (document, choices) in enumerate(zip(documents, answers, strict=True)):
        for choice, (text, loop, prompt) in enumerate(choices):
            if loop:
                loops[index] = loops[index] or asdict(loop)
                record = {"index": index, "choice": choice, "id": document.id, "where": document.where}
                looping.append({**record, "prompt": prompt, **_described(text, loop)})
    return {**result, "records": len(documents), "loops": loops, "looping": looping}


def _answer(document: Document) -> _Answer:
    """A conversation is judged by its first reply that loops, or else by its last. A log's history is not judged."""
    if not document.messages:
        return _Answer(document.text, find_loop(document.text))
    written = replies(document.messages)
    if not written:
        return _Answer("", None)
    reply = written[-1] if document.logged else next((reply for reply in written if reply.loop), written[-1])
    prompt = next((turn["content"] for turn in reversed(reply.asked) if turn["role"] == "user"), None)
    return _Answer(reply.text, reply.loop, prompt)


def _final_text(document: Document) -> str:
    return document.text if document.answer is None else document.answer


def _described(text: str, loop: Loop) -> Json:
    return {
        **asdict(loop),
        "length": len(text),
        "before": text[max(loop.start - _EXCERPT_CHARACTERS, 0) : loop.start],
        "repeats": text[loop.onset : min(loop.onset + _EXCERPT_CHARACTERS, loop.end)],
    }
