"""What changed between two evaluations of the same prompts, in words."""

from collections import Counter
from statistics import median
from typing import Any

from ditto.evaluation.checklist import MEASURES
from ditto.evaluation.checks.tasks import lost_tasks
from ditto.metrics.intervals import chance_of_so_large_a_rise
from ditto.storage import Json

_CURED_LOOP_RATE = 0.05
_SIGNIFICANCE = 0.05
_LATE_TOKENS = 100
_FEWEST_SOLVED_TASKS = 10


def harms(before: Json, after: Json) -> list[str]:
    """The names of the measures whose figure got worse by more than its tolerance, be that chance or not."""
    known = (name for name in MEASURES if _earlier(name, before) is not None and after.get(name) is not None)
    worse = (name for name in known if MEASURES[name].is_harmed(_earlier(name, before), after[name]))
    return [name for name in worse if not MEASURES[name].excused(before, after)]


def verdict(before: Json, after: Json) -> Json:
    """`harms` got worse beyond chance, or have no test. `unclear` look worse, on too few prompts to tell."""
    worse = harms(before, after)
    unclear = [name for name in worse if _may_be_chance(name, before, after, MEASURES[name].worse)]
    harmed = [name for name in worse if name not in unclear]

    def changes(names: list[str]) -> str:
        pairs = ((MEASURES[name], _earlier(name, before), after[name]) for name in names)
        return "; ".join(f"{measure.label} ({measure.text(was)} to {measure.text(now)})" for measure, was, now in pairs)

    sentences = [
        _of_loops(before, after),
        _of_late_loops(after),
        _of_tasks(before, after),
        f"Materially worse: {changes(harmed)}." if harmed else "No measure got materially worse.",
        f"Perhaps worse, but the prompts are too few to tell: {changes(unclear)}." if unclear else "",
    ]
    text = " ".join(filter(None, sentences))
    return {"cured": after["loop_rate"] <= _CURED_LOOP_RATE, "harms": harmed, "unclear": unclear, "text": text}


def _earlier(name: str, before: Json) -> Any:
    """The figure before, or None if there is none."""
    return before.get(name, MEASURES[name].perfect)


def _may_be_chance(name: str, before: Json, after: Json, direction: str) -> bool:
    """Compared prompt by prompt, for a change in that direction. False for a measure with no values per prompt."""
    was, now = (result.get("per_prompt", {}).get(name) for result in (before, after))
    if not (was and now):
        return False
    lower, higher = (was, now) if direction == "higher" else (now, was)
    return chance_of_so_large_a_rise(lower, higher) > _SIGNIFICANCE


def _of_loops(before: Json, after: Json) -> str:
    was, now = before["loop_rate"], after["loop_rate"]
    if was == now == 0:
        return "No text looped, before or after, so these prompts cannot show a cure."
    if now >= was:
        return f"The loop rate did not fall: {was:.0%} before, {now:.0%} after."
    if _may_be_chance("loop_rate", before, after, "lower"):
        return f"The loop rate went from {was:.0%} to {now:.0%}, but the prompts are too few to tell that from chance."
    return f"The loop rate fell from {was:.0%} to {now:.0%}" + (
        "." if now <= _CURED_LOOP_RATE else ", so loops remain."
    )


def _of_late_loops(after: Json) -> str:
    onsets = [onset for onset in after.get("loop_onsets", []) if onset is not None]
    if not (late := [onset for onset in onsets if onset > _LATE_TOKENS]):
        return ""
    return (
        f"Late loops, which begin after token {_LATE_TOKENS}: {len(late)} of the {len(onsets)} that remain, "
        f"at token {median(late):.0f} in the median."
    )


def _of_tasks(before: Json, after: Json) -> str:
    if "tasks" not in before or "tasks" not in after:
        return ""
    solved, lost = sum(task["solved"] for task in before["tasks"]), lost_tasks(before, after)
    kinds = ", ".join(f"{count} of kind {kind}" for kind, count in Counter(task["kind"] for task in lost).most_common())
    kept = f"It keeps {solved - len(lost)} of the {solved} tasks that the original solved"
    caveat = ", which are too few to tell much" if solved < _FEWEST_SOLVED_TASKS else ""
    if not solved:
        return "The original solved none of the tasks, which leaves too few to tell whether any would be lost."
    return f"{kept}{caveat}" + (f"; lost tasks: {kinds}." if lost else ".")
