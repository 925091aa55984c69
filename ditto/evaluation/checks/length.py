"""How long the texts are, and whether they end. Silence has no loops, and is no cure."""

from ditto.evaluation.check import Check
from ditto.evaluation.trial import Trial
from ditto.metrics.intervals import flatten, mean, proportion
from ditto.metrics.measure import Measure
from ditto.storage import Json

_EARLY_END = Measure("Ends early", "length", "higher", 0.10)


def _run(trial: Trial) -> Json:
    pairs = list(zip(trial.prompts, trial.completions, strict=True))
    ends_early = [done.finish == "end" and 2 * len(done.tokens) < len(prompt.reference) for prompt, done in pairs]
    never_ends = [done.finish != "end" for prompt, done in pairs if prompt.expects_end]
    return flatten(
        {
            "length": mean([len(done.tokens) for done in trial.completions]),
            "early_end": proportion(ends_early),
            "never_ends": proportion(never_ends) if never_ends else None,
        }
    )


def _stopped_running_on(before: Json, after: Json) -> bool:
    """An answer that used to run on for ever is right to get shorter, as long as it does not end early."""
    more_of_them_end = before.get("never_ends", 0) > after.get("never_ends", 0)
    return more_of_them_end and not _EARLY_END.is_harmed(before.get("early_end", 0), after.get("early_end", 0))


CHECK = Check(
    {
        "length": Measure(
            "Length (tokens)", "length", "lower", 0.10, relative=True, digits=1, excused=_stopped_running_on
        ),
        "early_end": _EARLY_END,
        "never_ends": Measure("Never ends", "length", "higher", 0.10),
    },
    _run,
)
