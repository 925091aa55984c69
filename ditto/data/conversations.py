"""What a conversation gives to a causal model: an answer to learn or only a prompt, and perhaps a loop."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from ditto.data.chat import encode_chat, encode_pair, encode_reply, encode_request
from ditto.data.examples import Example, Row
from ditto.data.vocabulary import Vocabulary
from ditto.io.document import Document
from ditto.io.replies import Reply, replies

logger = logging.getLogger(__name__)

MOST_LOGGED_LOOPS = 256
# People hardly ever write loops, and the finder is seldom wrong.
_MOST_LOOPING_SHARE_OF_PEOPLE = 0.02

_WARNINGS = {
    "looping": "%d answers loop. They are not learned; their prompts are used.",
    "looping_targets": "%d outputs or summaries loop, and are left out.",
    "cut": "%d rows were cut at their end to fit --max-prompted-length or --max-length.",
    "unlearned": "%d answers begin beyond --max-prompted-length, or are empty or not shown by the chat template. "
    "They are not learned; their prompts are used whole.",
    "too_long": "%d prompts are longer than the model can read, and are left out.",
    "no_prompt": "%d answers have no prompt, and are left out.",
}


@dataclass
class EncodingNotes:
    """What became of the documents that were encoded."""

    counts: Counter[str] = field(default_factory=Counter)
    loops: list[Row] = field(default_factory=list)

    @property
    def is_human(self) -> bool:
        """Whether there are texts or answers, and nothing shows them to be a model's."""
        counts = self.counts
        loops_often = counts["looping"] + counts["looping_targets"] > _MOST_LOOPING_SHARE_OF_PEOPLE * counts["written"]
        return counts["written"] > 0 and not counts["by_model"] and not loops_often

    def warn(self) -> None:
        for name, message in _WARNINGS.items():
            if self.counts[name]:
                logger.warning(message, self.counts[name])


@dataclass(frozen=True)
class ConversationEncoder:
    """A row with an answer is cut to `learned_length` tokens. A prompt is never cut; it must fit in `positions`."""

    vocabulary: Vocabulary
    learned_length: int
    positions: int

    def example(self, document: Document, notes: EncodingNotes) -> Example | None:
        if not has_prompt(document):
            notes.counts["no_prompt"] += 1
            return None
        stuck = [reply for choice in document.choices if (reply := _looping_reply(choice))]
        for reply in stuck:
            self._keep_loop(reply, document, notes)
        if not stuck and not document.logged and document.answer is not None:
            whole = self._whole(document)
            if any(whole.learned[: self.learned_length]):
                notes.counts["cut"] += len(whole.tokens) > self.learned_length
                return Example(whole.tokens[: self.learned_length], whole.learned[: self.learned_length])
            notes.counts["unlearned"] += 1
        asked = stuck[0].asked if stuck and stuck[0].asked else document.request
        prompt = encode_request(asked, self.vocabulary, document.tools)
        if not 0 < len(prompt) < self.positions:
            notes.counts["too_long" if prompt else "no_prompt"] += 1
            return None
        return Example(prompt, [False] * len(prompt))

    def _whole(self, document: Document) -> Example:
        if document.joint is not None and not self.vocabulary.tokenizer.chat_template:
            return encode_pair(document.request, document.joint, document.answer or "", self.vocabulary)
        return encode_chat(document.messages, self.vocabulary, document.tools)

    def _keep_loop(self, reply: Reply, document: Document, notes: EncodingNotes) -> None:
        notes.counts["looping"] += 1
        if reply.asked and len(notes.loops) < MOST_LOGGED_LOOPS:
            prompt = encode_request(reply.asked, self.vocabulary, document.tools)
            if 0 < len(prompt) < self.positions:
                tokens = prompt + encode_reply(reply, self.vocabulary, document.tools)
                notes.loops.append(Row(tokens[: self.positions], start=len(prompt)))


def has_prompt(document: Document) -> bool:
    return any(message["role"] != "assistant" for message in document.messages)


def _looping_reply(document: Document) -> Reply | None:
    return next((reply for reply in replies(document.messages) if reply.loop), None)
