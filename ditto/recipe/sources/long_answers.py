"""The model's own whole answers, marked where they are stuck."""

from dataclasses import dataclass
from itertools import groupby
from math import ceil
from random import Random

from ditto.data.examples import Row
from ditto.models.structure import base_of, position_limit
from ditto.recipe.sources.made_up_loops import with_made_up_loop
from ditto.recipe.sources.mining import mine_answers
from ditto.recipe.sources.stuck_marks import Escape, is_break, is_stuck, marked_again, marked_row
from ditto.recipe.stream import Update
from ditto.seeding import rng_for
from ditto.storage import Json

_STUCK_SHARE = 0.3
_MADE_UP_SHARE = 0.3


@dataclass(frozen=True)
class LongAnswers:
    """One row for each example. They come in rounds, each written by the model as it is by then, to new prompts.

    Rows that wait in the queue "logged", such as the loops of a server's log, fill up to half of a round, and those in
    "served" the rest of the first. As the model improves, stuck answers become rare, and earlier ones are added, so
    that it does not drift back.

    Attributes:
        per_round: answers in a round.
        reuse: how often each is trained on.
        first_update: the share of the run that passes before the first round.
        only_stuck: leave out the healthy answers, which have no use where nothing holds the model to them.
    """

    new_tokens: int
    escape: Escape
    per_round: int
    reuse: int
    batch_size: int
    first_update: float
    only_stuck: bool

    def rows(self, update: Update) -> list[list[Row]]:
        if update.step < int(self.first_update * update.steps):
            return update.deal([])
        waiting = update.memory.queues.get("answers") or self._next_round(update)
        rows, update.memory.queues["answers"] = waiting[: update.size], waiting[update.size :]
        return update.deal([row for row in rows if is_stuck(row) or not self.only_stuck])

    def _next_round(self, update: Update) -> list[Row]:
        """The same on every rank."""
        memory, rows_left = update.memory, (update.steps - update.step) * update.size
        count = min(max(self.per_round, update.size), ceil(rows_left / self.reuse))
        count += -count % max(update.size, 1)
        logged = memory.queues.get("logged", [])
        taken, memory.queues["logged"] = logged[: count // 2], logged[count // 2 :]
        taken += memory.queues.pop("served", [])[: count - len(taken)]
        rows = [marked_again(row, update.ends, update.vocabulary, self.escape) for row in taken]
        rows += self._mine(update, count - len(taken))
        stuck, earlier = list(filter(is_stuck, rows)), memory.queues.get("stuck", [])
        memory.counts["stuck_answers"] += len(stuck)
        update.keep("update", [_readable(row, update) for row in rows])
        update.keep("preferences", [pair for row in stuck if (pair := _preference(row, update))])

        rng = rng_for(update.seed, update.step, "order of answers")
        memory.queues["stuck"] = (stuck + earlier)[: 2 * self.per_round]
        healthy = [row for row in rows if not is_stuck(row)]
        replayed = rng.sample(earlier, min(max(int(_STUCK_SHARE * len(rows)) - len(stuck), 0), len(earlier)))
        healthy = healthy[len(replayed) :]
        # A model that is never stuck is left alone.
        made_up = min(int(_MADE_UP_SHARE * len(rows)), len(healthy) // 2) if stuck or earlier else 0
        rows = (
            stuck + replayed + [self._made_to_loop(row, update, rng) for row in healthy[:made_up]] + healthy[made_up:]
        )

        # Rows of like length share an update, which saves padding.
        rows.sort(key=lambda row: len(row.tokens))
        batches = [rows[first : first + update.size] for first in range(0, len(rows), max(update.size, 1))]
        return [row for _ in range(self.reuse) for batch in rng.sample(batches, len(batches)) for row in batch]

    def _mine(self, update: Update, count: int) -> list[Row]:
        end = min(update.ends, default=None)
        return [
            marked_row(prompt, answer.tokens, end if answer.finish == "end" else None, update.vocabulary, self.escape)
            for prompt, answer in mine_answers(update, count, self.new_tokens, self.batch_size)
        ]

    def _made_to_loop(self, row: Row, update: Update, rng: Random) -> Row:
        tokens = with_made_up_loop(row, update.vocabulary, rng)
        limit = position_limit(base_of(update.model).config)
        return marked_again(Row(tokens[:limit], row.start, row.source), update.ends, update.vocabulary, self.escape)


def _readable(row: Row, update: Update) -> Json:
    """The answer in stretches, each with what is done there."""
    nothing = [0.0] * len(row.tokens)
    pairs = zip(row.marks.get("turn", nothing), row.marks.get("pressure", nothing), strict=True)
    actions = ["end" if pressure else "turn" if turn else "hold" for turn, pressure in pairs][row.start :]
    pieces = zip(actions, update.vocabulary.pieces(row.tokens[row.start :]), strict=True)
    return {
        "prompt": update.vocabulary.decode(row.source or row.tokens[: row.start]),
        "answer": update.vocabulary.decode(row.tokens[row.start :]),
        "stuck": is_stuck(row),
        "parts": [
            [action, "".join(text for _, text in part)] for action, part in groupby(pieces, lambda pair: pair[0])
        ],
    }


def _preference(row: Row, update: Update) -> Json | None:
    """A row for TRL's `DPOTrainer`: the answer that ends before it goes stale, against the one that goes on."""
    pieces = update.vocabulary.pieces(row.tokens[row.start :])
    fresh = max(index for index, is_stale in enumerate(row.marks["stale"][row.start :]) if not is_stale)
    end = max((index for index in range(1, fresh + 1) if is_break(pieces, index)), default=fresh)
    if row.source or not end:
        return None
    prompt = update.vocabulary.as_typed(row.tokens[: row.start])
    return {"prompt": prompt, "chosen": "".join(pieces[:end]), "rejected": "".join(pieces)}
