"""Showing a new adapter where the model is stuck, before it is trained."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path

from torch import nn

from ditto import ranks, storage
from ditto.data.corpus import Corpus
from ditto.data.examples import Example, Row
from ditto.data.sentences import SplitExample
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.jobs.first_round import as_rows, first_prompts
from ditto.jobs.run_config import RunConfig
from ditto.models.aiming import Target, aim_lora, keep_aim
from ditto.models.feed_forward import feed_forwards
from ditto.models.loading import Checkpoint
from ditto.models.structure import position_limit
from ditto.models.widening import wider_skeleton
from ditto.recipe.sources.made_up_loops import with_made_up_loop
from ditto.recipe.sources.right_repeats import copy_row
from ditto.recipe.sources.stuck_marks import Escape, is_break, is_stuck, marked_again
from ditto.recipe.sources.task_answers import right_answer
from ditto.seeding import rng_for
from ditto.storage import Json
from ditto.tasks.catalog import make_tasks

logger = logging.getLogger(__name__)

_TASKS = 126
_COPY_ROWS, _COPY_ROW_TOKENS = 52, 128
_MADE_UP_PER_ANSWER = 2
_IMPORTANCE_ANSWERS, _IMPORTANCE_TASKS = 24, 63
_FEWEST_STUCK = 4
_FEWEST_POSITIONS = 128
# Three neurons a layer, and twice the rank where one projection holds both of their inputs.
_LOWEST_RANK = 6


def aims_by_default(config: RunConfig, model: Checkpoint) -> bool:
    """Wherever the default recipe trains an adapter that can be aimed."""
    if config.run.widen:
        return True
    is_cure = config.ditto.penalises and config.ditto.mines_long_answers and config.ditto.method == "ditto"
    if not (config.run.lora and is_cure) or config.ditto.learn_data:
        return False
    if obstacle := _obstacle(config, model):
        logger.warning("The adapter is not aimed, so check the tasks in the report: %s.", obstacle)
    return not obstacle


def check_aim(config: RunConfig, model: Checkpoint) -> None:
    if not config.run.aim:
        return
    way_out = "--no-aim --no-widen" if config.run.widen else "--no-aim"
    if obstacle := _obstacle(config, model):
        raise DittoError(f"The adapter cannot be aimed: {obstacle}. Change that, or add {way_out}.")
    if config.run.widen:
        wider_skeleton(model.load_for_checking())


def _obstacle(config: RunConfig, model: Checkpoint) -> str | None:
    if not config.run.lora or model.seq2seq or model.is_adapter or ranks.world_size() > 1:
        return "--aim needs --lora, a causal model that is no adapter, and a single process"
    if config.ditto.learn_data:
        return "--aim only cures, so it needs --no-learn-data"
    if config.run.lora_rank < _LOWEST_RANK:
        return f"--aim needs a --lora-rank of {_LOWEST_RANK} or more"
    if position_limit(model.config) < _FEWEST_POSITIONS:
        return f"--aim needs a model with room for a loop, which is {_FEWEST_POSITIONS} tokens"
    if not feed_forwards(model.load_for_checking()):
        return f"--aim rewires neurons of dense feed-forward blocks, and finds none in {model.name}"
    return None


def aim(
    model: nn.Module, start: Checkpoint, corpus: Corpus, config: RunConfig, folder: Path, seed: int, resumes: bool
) -> list[Row]:
    """Returns the first round of answers, which is kept in `folder`. A checkpoint holds the aim itself."""

    def mine() -> Json:
        prompts, new_tokens = first_prompts(config.ditto, start, corpus, seed)
        decoding = Decoding(
            new_tokens=new_tokens, stop_at_loop=True, generation_batch_size=config.ditto.mining_batch_size
        )
        generator = LocalGenerator(model, start.vocabulary, start.ends)
        answers = generator.complete(prompts, decoding, description="Mining answers")
        return {"rows": list(map(asdict, as_rows(prompts, answers, start.ends)))}

    answers = corpus.served_answers or [Row(**row) for row in storage.cached(folder / "first.json", mine)["rows"]]
    logged = corpus.logged_loops[: config.ditto.answers_per_round]
    escape = Escape(reach=1, exit_staleness=config.ditto.exit_staleness, early_turns=config.ditto.early_turns)
    rows = [marked_again(row, start.ends, start.vocabulary, escape) for row in (*answers, *logged)]
    if (stuck := sum(map(is_stuck, rows))) < _FEWEST_STUCK:
        logger.warning("Only %d answers are stuck, so the adapter is aimed mostly by made-up loops.", stuck)
    if resumes:
        keep_aim(model)
        return answers
    tasks = _task_rows(start, seed)
    targets = _targets(rows, [*tasks, *_copy_rows(rows, start, seed)], start, escape, seed)
    if not any(positions for target in targets for positions in target.exits.values()):
        raise DittoError("The answers are too short to hold a loop that the adapter could be aimed at. Add --no-aim.")
    healthy = [row for row in rows if not is_stuck(row)][:_IMPORTANCE_ANSWERS] + tasks[:_IMPORTANCE_TASKS]
    healthy = [row for row in healthy if row.start < len(row.tokens)]
    aim_lora(model, targets, None if config.run.widen else healthy, config.run.exit_caution)
    return answers


def _task_rows(model: Checkpoint, seed: int) -> list[Row]:
    rows = (right_answer(task, model.vocabulary) for task in make_tasks("train", _TASKS, seed, model.is_chat))
    return [Row(row.tokens[: position_limit(model.config)], row.start) for row in rows]


def _copy_rows(answers: Sequence[Row], model: Checkpoint, seed: int) -> list[Row]:
    """Without these, a sentence that is quoted once looks like the start of a loop."""
    texts = (Example.plain(row.tokens[row.start :]) for row in answers)
    sentences = dict.fromkeys(found.text for text in texts for found in SplitExample(text, model.vocabulary).sentences)
    rng = rng_for(seed, "copy rows")
    rows = (copy_row(list(sentences), model.vocabulary, _COPY_ROW_TOKENS, rng) for _ in range(_COPY_ROWS))
    return [Row(row.tokens[: position_limit(model.config)], row.start) for row in rows]


def _targets(rows: Sequence[Row], tasks: Sequence[Row], model: Checkpoint, escape: Escape, seed: int) -> list[Target]:
    """The marked answers, loops made up from the healthy ones, and tasks in which repeating is right."""
    vocabulary, positions, rng = model.vocabulary, position_limit(model.config), rng_for(seed, "aim")
    targets = [_target(row, vocabulary) for row in rows]
    for row in islice(cycle(row for row in rows if not is_stuck(row)), _MADE_UP_PER_ANSWER * len(rows)):
        tokens = with_made_up_loop(row, vocabulary, rng)
        made_up = marked_again(Row(tokens[:positions], row.start), model.ends, vocabulary, escape)
        targets.append(replace(_target(made_up, vocabulary), held=[]))
    return targets + [Target(row.tokens, list(range(len(row.tokens))), is_task=True) for row in tasks]


def _target(row: Row, vocabulary: Vocabulary) -> Target:
    """A mark belongs to the token that is predicted, which is one after the input."""

    def inputs_before(mark: str) -> list[int]:
        return [index - 1 for index, value in enumerate(row.marks.get(mark, [])) if value]

    pieces, exits = vocabulary.pieces(row.tokens), inputs_before("pressure")
    by_kind = {
        "breaks": [index for index in exits if is_break(pieces, index + 1)],
        "no breaks": [index for index in exits if not is_break(pieces, index + 1)],
    }
    stale = set(inputs_before("stale")) if is_stuck(row) else set()
    held = [index for index in range(len(row.tokens) - 1) if index not in stale]
    fresh_breaks = [
        index - 1
        for index in range(row.start + 1, len(row.tokens))
        if is_break(pieces, index) and not row.marks["stale"][index] and row.tokens[index] not in vocabulary.special
    ]
    return Target(row.tokens, held, by_kind, inputs_before("turn"), fresh_breaks=fresh_breaks)
