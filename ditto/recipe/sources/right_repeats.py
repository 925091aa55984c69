"""Rows of repetition that is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from random import Random

from ditto.data.chat import encode_request
from ditto.data.examples import Row
from ditto.data.sentences import SplitExample
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.recipe.sources.copy_forms import copy_text
from ditto.recipe.sources.task_answers import right_answer
from ditto.recipe.stream import Update
from ditto.seeding import rng_for
from ditto.tasks.catalog import make_tasks
from ditto.text.words import completes_earlier_ngram

_SENTENCE_SOURCES = 3
_CHAT_SHARE = 0.75
_TASKS_DRAWN_FROM = 28
_SENTENCE_CHARACTERS = range(8, 160)
_FALLBACK_SENTENCES = (
    "The ferry left the harbour an hour before sunrise.",
    "Nobody had told the baker about the second order.",
    "Three of the bridges were rebuilt after the flood.",
    "A narrow path leads from the mill to the orchard.",
)


@dataclass(frozen=True)
class RightRepeats:
    """`share` rows for each example, of at most `length` tokens, made up from the latest examples' sentences.

    The share `as_tasks` of them are tasks in their training forms, which copy from a prompt and may be longer. With
    `whole_tasks`, all of their answers counts as copied.
    """

    share: float
    length: int
    as_tasks: float = 0.0
    whole_tasks: bool = False

    def rows(self, update: Update) -> list[list[Row]]:
        # A summariser's right repeats are those of its article, and its own data is full of them.
        count = 0 if is_seq2seq(update.model) else ceil(update.size * self.share)
        return [[self._row(update, index) for index in indices] for indices in update.deal(range(count))]

    def _row(self, update: Update, index: int) -> Row:
        rng, examples = rng_for(update.seed, update.step, "copy", index), update.memory.examples
        if self.as_tasks and rng.random() < self.as_tasks:
            row = _task_row(update.vocabulary, self.whole_tasks, rng)
        else:
            chosen = rng.sample(examples, min(_SENTENCE_SOURCES, len(examples)))
            sentences = [found.text for each in chosen for found in SplitExample(each, update.vocabulary).sentences]
            row = copy_row(sentences, update.vocabulary, self.length, rng)
        limit = position_limit(base_of(update.model).config)
        return Row(row.tokens[:limit], min(row.start, limit), copied=row.copied[:limit])


def _task_row(vocabulary: Vocabulary, is_whole: bool, rng: Random) -> Row:
    tasks = make_tasks("train", _TASKS_DRAWN_FROM, rng.getrandbits(64), bool(vocabulary.tokenizer.chat_template))
    row = right_answer(rng.choice(tasks), vocabulary)
    # The token that moves on to the next item completes no earlier trigram, and it is where a cured model goes wrong.
    copied = [True] * len(row.tokens) if is_whole else completes_earlier_ngram(row.tokens, 3)
    return Row(row.tokens, row.start, copied=copied)


def copy_row(sentences: Sequence[str], vocabulary: Vocabulary, length: int, rng: Random) -> Row:
    """A text of a random form, in which each token that completes an earlier trigram is marked as copied."""
    usable = [sentence for sentence in sentences if len(sentence) in _SENTENCE_CHARACTERS]
    text = copy_text(usable if len(usable) >= 3 else [*usable, *_FALLBACK_SENTENCES], rng)
    # A chat model that met right repeats only outside its template would learn never to repeat inside it.
    if vocabulary.answer_header and rng.random() < _CHAT_SHARE:
        cut = text.rfind(" ", 0, rng.randint(0, len(text) // 2)) + 1
        request = [{"role": "user", "content": f"Continue this:\n{text[:cut]}"}]
        prompt = encode_request(request, vocabulary)
        text = text[cut:]
    else:
        prompt = vocabulary.opening
    tokens = prompt + vocabulary.encode(text)[:length]
    return Row(tokens, max(len(prompt), 1), copied=completes_earlier_ngram(tokens, 3))
