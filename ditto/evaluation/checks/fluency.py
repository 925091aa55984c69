"""How surprised a judge is by the generated text. Junk has no repeats, and only this check sees it."""

from collections.abc import Sequence
from statistics import fmean

from torch import nn

from ditto.data.examples import Row
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.check import Check
from ditto.evaluation.trial import LocalTrial
from ditto.generation.own_text import start_prompt
from ditto.metrics.intervals import Estimate, flatten, pooled_mean
from ditto.metrics.measure import Measure
from ditto.models.loading import Checkpoint
from ditto.models.logprobs import score_rows
from ditto.models.structure import position_limit
from ditto.storage import Json

_EARLY_TOKENS = 256
# With fewer, one odd paragraph would decide the rise.
_FEWEST_LATE_TOKENS = 512


def surprise(judge: nn.Module, rows: Sequence[Row]) -> dict[str, Estimate | None]:
    """The judge's loss, in nats, early in the generated texts, and how far it rises in the rest of the same texts.

    Tokens that complete an earlier bigram are left out, because any model finds a loop unsurprising.
    """
    judged = [(row, places) for row in rows if (places := _new_places(row))]
    # The repeats after the last new token are most of a looping text, and need not be read.
    cut = [Row(row.tokens[: row.start + places[-1] + 1], row.start, row.source) for row, places in judged]
    earlies, rises = [], []
    for (_, places), score in zip(judged, score_rows(judge, cut, "Fluency"), strict=True):
        losses = {at: -score.logprobs[at] for at in places}
        if early := [loss for at, loss in losses.items() if at < _EARLY_TOKENS]:
            level = fmean(early)
            earlies.append(early)
            rises.append([loss - level for at, loss in losses.items() if at >= _EARLY_TOKENS])
    is_long = sum(map(len, rises)) >= _FEWEST_LATE_TOKENS
    return {"surprise": pooled_mean(earlies), "surprise_rise": pooled_mean(rises) if is_long else None}


def _new_places(row: Row) -> list[int]:
    """Where a token completes no earlier bigram, counted from the row's start."""
    return [at for at, repeats in enumerate(row.repeats_a_bigram()) if not repeats]


def _judged_by_the_reference(trial: LocalTrial) -> dict[str, Estimate | None]:
    rows = [
        Row(prompt.tokens + completion.tokens, len(prompt.tokens), prompt.source)
        for prompt, completion in zip(trial.prompts, trial.completions, strict=True)
        if completion.tokens
    ]
    with trial.reference() as judge:
        return surprise(judge, rows)


def _judged_by_another_model(trial: LocalTrial, name: str) -> dict[str, Estimate | None]:
    """The judge has a tokenizer of its own. Prompt and text get half of its positions each."""
    checkpoint = Checkpoint(name, trial.load_options)
    judge, theirs = checkpoint.load(), Vocabulary(checkpoint.tokenizer)
    half = position_limit(checkpoint.config) // 2
    rows = []
    for prompt, text in zip(trial.prompts, trial.texts, strict=True):
        context = theirs.opening + theirs.encode(trial.vocabulary.decode(prompt.source or prompt.tokens))
        context = (context or start_prompt(judge, theirs))[-half:]
        if tokens := theirs.encode(text)[:half]:
            rows.append(Row(tokens, 0, context) if checkpoint.seq2seq else Row(context + tokens, len(context)))
    return surprise(judge, rows)


def _run(trial: LocalTrial) -> Json:
    judge = trial.config.judge
    return flatten(_judged_by_another_model(trial, judge) if judge else _judged_by_the_reference(trial))


CHECK = Check(
    {
        "surprise": Measure("Surprise (nats)", "quality", "higher", 0.6, digits=2),
        "surprise_rise": Measure("Rise in surprise, late in a text", "quality", "higher", 0.3, digits=2, perfect=0.0),
    },
    _run,
    LocalTrial,
)
