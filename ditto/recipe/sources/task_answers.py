"""Right answers that look like loops: lists, tables and records whose items come from the prompt."""

from dataclasses import dataclass
from math import ceil

from ditto.data.chat import encode_chat, encode_request
from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.recipe.stream import Update
from ditto.seeding import rng_for
from ditto.tasks.catalog import make_tasks
from ditto.tasks.task import Task

_MOST_TASKS = 256
_ANSWER_TOKENS = 160


@dataclass(frozen=True)
class TaskAnswers:
    """`share` rows for each example, in the tasks' training forms. Each comes about `reuse` times.

    A model has its own way to set an answer out, and that is what must not change. So before the first update it
    answers the tasks itself, and the right answer stands in only where it fails.
    """

    share: float
    reuse: int
    batch_size: int

    def rows(self, update: Update) -> list[list[Row]]:
        if is_seq2seq(update.model):
            return update.deal([])
        size, queues = ceil(update.size * self.share), update.memory.queues
        if "tasks" not in queues:
            count = size * ceil(min(update.steps / self.reuse, _MOST_TASKS / size))
            # Rows of like length share an update, which saves padding.
            queues["tasks"] = sorted(self._answered(update, count), key=lambda row: len(row.tokens))
        batches = [queues["tasks"][first : first + size] for first in range(0, len(queues["tasks"]), size)] or [[]]
        epoch, index = divmod(update.step, len(batches))
        return update.deal(rng_for(update.seed, epoch, "order of tasks").sample(batches, len(batches))[index])

    def _answered(self, update: Update, count: int) -> list[Row]:
        vocabulary, limit = update.vocabulary, position_limit(base_of(update.model).config)
        is_chat, new_tokens = bool(vocabulary.tokenizer.chat_template), min(_ANSWER_TOKENS, limit // 2)
        tasks = make_tasks("train", count, update.seed, is_chat)
        rows = [right_answer(task, vocabulary) for task in tasks]
        # A base model has no answer of its own that ends.
        if is_chat:
            prompts = [Prompt(encode_request(task.conversation, vocabulary)[new_tokens - limit :]) for task in tasks]
            decoding = Decoding(new_tokens=new_tokens, generation_batch_size=self.batch_size)
            generator = LocalGenerator(update.model, vocabulary, update.ends)
            for index, answer in enumerate(generator.complete(prompts, decoding, description="Mining tasks")):
                if answer.finish == "end" and tasks[index].is_solved(answer.text):
                    asked = prompts[index].tokens
                    rows[index] = Row([*asked, *answer.tokens, min(update.ends)], len(asked))
        return [Row(row.tokens[:limit], row.start) for row in rows if row.start < min(len(row.tokens), limit)]


def right_answer(task: Task, vocabulary: Vocabulary) -> Row:
    if not vocabulary.tokenizer.chat_template:
        start = len(vocabulary.opening + vocabulary.encode(task.prompt))
        return Row(vocabulary.opening + vocabulary.encode(task.prompt + task.answer), start)
    example = encode_chat([*task.conversation, {"role": "assistant", "content": task.answer}], vocabulary)
    last_learned = len(example.learned) - example.learned[::-1].index(True)
    return Row(example.tokens[:last_learned], example.learned.index(True))
