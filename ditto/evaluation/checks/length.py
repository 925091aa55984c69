"""How much the texts say, and whether they end. Silence has no loops, and is no cure."""

import zlib

from ditto.evaluation.check import Check
from ditto.evaluation.trial import Trial
from ditto.metrics.intervals import flatten, mean, proportion
from ditto.metrics.measure import Measure
from ditto.storage import Json

_CONTENT = Measure("Content (compressed bytes)", "length", "lower", 0.10, relative=True, digits=0)
_EARLY_END = Measure("Ends early", "length", "higher", 0.10)


def _run(trial: Trial) -> Json:
    pairs = list(zip(trial.prompts, trial.completions, strict=True))
    content = [_compressed_size(done.text) for done in trial.completions]
    lengths = [done.length for done in trial.completions]
    ends_early = [done.finish == "end" and 2 * done.length < len(prompt.reference) for prompt, done in pairs]
    never_ends = [done.finish != "end" for prompt, done in pairs if prompt.expects_end]
    figures = {
        "content": mean(content),
        "length": mean(lengths),
        "early_end": proportion(ends_early) if any(prompt.reference for prompt in trial.prompts) else None,
        "never_ends": proportion(never_ends) if never_ends else None,
    }
    per_prompt = {"content": content, "length": lengths, "early_end": ends_early, "never_ends": never_ends}
    return {**flatten(figures), "per_prompt": {name: values for name, values in per_prompt.items() if figures[name]}}


def _compressed_size(text: str) -> int:
    """A repeat adds almost nothing to it. Negative `wbits` leaves out the header."""
    return len(zlib.compress(text.encode(errors="replace"), level=9, wbits=-15))


def _only_loops_were_lost(before: Json, after: Json) -> bool:
    """A text that used to run on for ever is right to get shorter, if it says as much and does not end early."""
    if _EARLY_END.is_harmed(before.get("early_end", 0), after.get("early_end", 0)):
        return False
    if "content" in before and "content" in after:
        return not _CONTENT.is_harmed(before["content"], after["content"])
    return bool(before.get("never_ends", 0) > after.get("never_ends", 0))


CHECK = Check(
    {
        "content": _CONTENT,
        "length": Measure(
            "Length (tokens)", "length", "lower", 0.10, relative=True, digits=1, excused=_only_loops_were_lost
        ),
        "early_end": _EARLY_END,
        "never_ends": Measure("Never ends", "length", "higher", 0.10),
    },
    _run,
    Trial,
)
