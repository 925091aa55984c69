"""Every measure's name, and how much worse it may get before the verdict calls that harm."""

from dataclasses import dataclass
from typing import Literal

from ditto.storage import Json


@dataclass(frozen=True)
class Measure:
    label: str
    section: str
    worse: Literal["higher", "lower"]
    tolerance: float | None = None  # None: shown, but never called harm
    relative: bool = False
    digits: int = 3

    def text(self, value: float | None) -> str:
        return "" if value is None else f"{value:.{self.digits}f}"

    def is_harmed(self, before: float, after: float) -> bool:
        if self.tolerance is None:
            return False
        loss = after - before if self.worse == "higher" else before - after
        return loss > self.tolerance * (before if self.relative else 1) + 1e-9


MEASURES = {
    "loop_rate": Measure("Loop rate", "repetition", "higher", 0.05),
    "rep_2": Measure("Rep-2", "repetition", "higher"),
    "rep_3": Measure("Rep-3", "repetition", "higher"),
    "rep_4": Measure("Rep-4", "repetition", "higher", 0.05),
    "rep_sen": Measure("Rep-Sen", "repetition", "higher"),
    "diversity": Measure("Diversity", "repetition", "lower"),
    "consecutive_word": Measure("Consecutive words", "repetition", "higher"),
    "consecutive_phrase": Measure("Consecutive phrases", "repetition", "higher"),
    "consecutive_sentence": Measure("Consecutive sentences", "repetition", "higher"),
    "near_repeat": Measure("Near-repeats", "repetition", "higher", 0.05),
    "copy_quotation": Measure("Copying a quotation", "copying", "lower", 0.05),
    "copy_name": Measure("Copying a name", "copying", "lower", 0.10),
    "copy_structured": Measure("Copying structure", "copying", "lower", 0.05),
    "copy_json": Measure("Copying JSON", "copying", "lower", 0.10),
    "copy_table": Measure("Copying a table", "copying", "lower", 0.10),
    "copy_code": Measure("Copying code", "copying", "lower", 0.10),
    "surprise": Measure("Surprise (nats)", "quality", "higher", 0.6, digits=2),
    "perplexity": Measure("Perplexity", "quality", "higher", 0.10, relative=True, digits=1),
    "perplexity_repeated": Measure("Perplexity, repeated tokens", "quality", "higher", 0.50, relative=True, digits=2),
    "perplexity_new": Measure("Perplexity, new tokens", "quality", "higher", 0.10, relative=True, digits=1),
    "accuracy": Measure("Accuracy", "quality", "lower", 0.03),
    "mauve": Measure("MAUVE", "quality", "lower", 0.10),
    "rouge1": Measure("ROUGE-1", "quality", "lower", 0.02),
    "rouge2": Measure("ROUGE-2", "quality", "lower", 0.02),
    "rougeL": Measure("ROUGE-L", "quality", "lower"),
    "rougeLsum": Measure("ROUGE-Lsum", "quality", "lower", 0.02),
    "length": Measure("Length (tokens)", "length", "lower", 0.10, relative=True, digits=1),
    "early_end": Measure("Ends early", "length", "higher", 0.10),
    "never_ends": Measure("Never ends", "length", "higher", 0.10),
}
_CURED_LOOP_RATE = 0.10


def harms(before: Json, after: Json) -> list[str]:
    """The names of the measures that got materially worse."""
    known = (name for name in MEASURES if before.get(name) is not None and after.get(name) is not None)
    harmed = [name for name in known if MEASURES[name].is_harmed(before[name], after[name])]
    # An answer that used to run on for ever is right to get shorter, as long as it does not end early.
    if before.get("never_ends", 0) > after.get("never_ends", 0) and "early_end" not in harmed:
        return [name for name in harmed if name != "length"]
    return harmed


def verdict(before: Json, after: Json) -> Json:
    was, now = before["loop_rate"], after["loop_rate"]
    if now < was:
        loops = f"The loop rate fell from {was:.0%} to {now:.0%}" + (
            "." if now <= _CURED_LOOP_RATE else ", so loops remain."
        )
    else:
        loops = f"The loop rate did not fall: {was:.0%} before, {now:.0%} after."
    harmed = harms(before, after)
    changes = (
        f"{MEASURES[name].label} ({MEASURES[name].text(before[name])} to {MEASURES[name].text(after[name])})"
        for name in harmed
    )
    cost = f"Materially worse: {'; '.join(changes)}." if harmed else "No measure got materially worse."
    return {"cured": now <= _CURED_LOOP_RATE, "harms": harmed, "text": f"{loops} {cost}"}
