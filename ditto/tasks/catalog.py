"""Tasks of every kind, made from a seed."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from ditto.errors import DittoError, suggest
from ditto.seeding import rng_for
from ditto.tasks.form import Exercise, Kind, Split
from ditto.tasks.kinds.code import CODE
from ditto.tasks.kinds.quote import QUOTE
from ditto.tasks.kinds.records import RECORDS
from ditto.tasks.kinds.repeat import REPEAT
from ditto.tasks.kinds.schema import SCHEMA
from ditto.tasks.kinds.table import TABLE
from ditto.tasks.kinds.tool_call import TOOL_CALL
from ditto.tasks.task import Task
from ditto.tasks.text_check import begins_with
from ditto.tasks.wrapping import without_reasoning

KINDS: Sequence[Kind[Any]] = (RECORDS, QUOTE, TABLE, SCHEMA, CODE, TOOL_CALL, REPEAT)


def make_tasks(split: Split, count: int, seed: object, chat: bool = True) -> list[Task]:
    """Tasks that go round the kinds, and round each kind's forms. A smaller count gives a prefix of a larger one.

    With `chat=False` each prompt ends in the start of its answer, for a base model to continue.
    """
    if split not in get_args(Split):
        raise DittoError(f"There is no split of tasks named {split!r}. {suggest(str(split), get_args(Split))}")
    if count < 0:
        raise DittoError(f"The number of tasks must be 0 or more, not {count}.")
    kinds = [kind for kind in KINDS if chat or kind.suits_base_models]
    return [_make_task(kinds[index % len(kinds)], split, index // len(kinds), seed, chat) for index in range(count)]


def _make_task(kind: Kind[Any], split: Split, turn: int, seed: object, chat: bool) -> Task:
    forms = kind.forms[split]
    # Each seed starts at another form, so that many small draws still cover them all.
    first = rng_for(seed, "first form", split, kind.name).randrange(len(forms))
    form = forms[(first + turn) % len(forms)]
    rng = rng_for(seed, "task", split, kind.name, turn)
    exercise = kind.draw(rng.choice(form.wordings), form.layout, rng.choice(form.sizes), rng)
    if chat:
        return Task(kind.name, form.name, exercise.request, exercise.answer, partial(_is_solved, exercise))
    prompt, rest = f"{exercise.request}\n\n{exercise.opening}", exercise.answer.removeprefix(exercise.opening)
    return Task(kind.name, form.name, prompt, rest, partial(begins_with, expected=rest))


def _is_solved(exercise: Exercise, output: str) -> bool:
    reply = without_reasoning(output)
    # The request often holds every item, so saying it back could pass for an answer.
    is_echo = reply.split() == exercise.request.split()
    return not is_echo and exercise.accepts(reply)
