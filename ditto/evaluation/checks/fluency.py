"""How surprised a judge is by the generated text. Junk has no repeats, and only this check sees it."""

from collections.abc import Sequence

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

_JUDGED_TOKENS = 256


def surprise(judge: nn.Module, rows: Sequence[Row]) -> Estimate | None:
    """The judge's loss, in nats, on the generated tokens that do not complete an earlier bigram.

    Repeats are left out because any model finds a loop unsurprising.
    """
    scores = score_rows(judge, rows, "Fluency")
    return pooled_mean(
        [
            [-logprob for logprob, repeats in zip(score.logprobs, row.repeats_a_bigram(), strict=True) if not repeats]
            for row, score in zip(rows, scores, strict=True)
        ]
    )


def _judged_by_the_reference(trial: LocalTrial) -> Estimate | None:
    rows = [
        Row(prompt.tokens + completion.tokens[:_JUDGED_TOKENS], len(prompt.tokens), prompt.source)
        for prompt, completion in zip(trial.prompts, trial.completions, strict=True)
        if completion.tokens
    ]
    with trial.reference() as judge:
        return surprise(judge, rows)


def _judged_by_another_model(trial: LocalTrial, name: str) -> Estimate | None:
    """The judge has a tokenizer of its own. Prompt and text get half of its positions each."""
    checkpoint = Checkpoint(name, trial.load_options)
    judge, theirs = checkpoint.load(), Vocabulary(checkpoint.tokenizer)
    half = position_limit(checkpoint.config) // 2
    rows = []
    for prompt, text in zip(trial.prompts, trial.texts, strict=True):
        context = theirs.opening + theirs.encode(trial.vocabulary.decode(prompt.source or prompt.tokens))
        context = (context or start_prompt(judge, theirs))[-half:]
        if tokens := theirs.encode(text)[: min(half, _JUDGED_TOKENS)]:
            rows.append(Row(tokens, 0, context) if checkpoint.seq2seq else Row(context + tokens, len(context)))
    return surprise(judge, rows)


def _run(trial: LocalTrial) -> Json:
    judge = trial.config.judge
    return flatten({"surprise": _judged_by_another_model(trial, judge) if judge else _judged_by_the_reference(trial)})


CHECK = Check(
    {
        "surprise": Measure("Surprise (nats)", "quality", "higher", 0.6, digits=2),
    },
    _run,
    LocalTrial,
)
