"""What changed between two evaluations, in words."""

from ditto.evaluation.checklist import MEASURES
from ditto.storage import Json

_CURED_LOOP_RATE = 0.10


def harms(before: Json, after: Json) -> list[str]:
    """The names of the measures that got materially worse."""
    known = (name for name in MEASURES if before.get(name) is not None and after.get(name) is not None)
    worse = (name for name in known if MEASURES[name].is_harmed(before[name], after[name]))
    return [name for name in worse if not MEASURES[name].excused(before, after)]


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
