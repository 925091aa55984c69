"""Right answers that look like loops: lists, tables and records whose items come from the prompt."""

from dataclasses import dataclass
from math import ceil

from ditto.data.chat import encode_chat
from ditto.data.examples import Row
from ditto.data.vocabulary import Vocabulary
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.recipe.stream import Update
from ditto.seeding import rng_for
from ditto.tasks.catalog import make_tasks
from ditto.tasks.task import Task

_TASKS_TO_DRAW_FROM = 32


@dataclass(frozen=True)
class TaskAnswers:
    """`share` rows for each example, in the tasks' training forms."""

    share: float

    def rows(self, update: Update) -> list[list[Row]]:
        count = 0 if is_seq2seq(update.model) else ceil(update.size * self.share)
        is_chat, limit = bool(update.vocabulary.tokenizer.chat_template), position_limit(base_of(update.model).config)
        tasks = make_tasks("train", max(count, _TASKS_TO_DRAW_FROM), (update.seed, update.step), is_chat)
        chosen = rng_for(update.seed, update.step, "tasks").sample(tasks, count)
        rows = [_row(task, update.vocabulary, limit) for task in chosen]
        return update.deal([row for row in rows if row.start < len(row.tokens)])


def _row(task: Task, vocabulary: Vocabulary, limit: int) -> Row:
    if vocabulary.tokenizer.chat_template:
        turns = [{"role": "user", "content": task.prompt}, {"role": "assistant", "content": task.answer}]
        example = encode_chat(turns, vocabulary)
        start = example.learned.index(True)
        tokens = example.tokens[: len(example.learned) - example.learned[::-1].index(True)]
    else:
        start = len(vocabulary.opening + vocabulary.encode(task.prompt))
        tokens = vocabulary.opening + vocabulary.encode(task.prompt + task.answer)
    return Row(tokens[:limit], start)
