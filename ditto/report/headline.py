"""What a report opens with: four figures, and the prompts that went wrong."""

from typing import NamedTuple

from ditto.evaluation.checks.tasks import lost_tasks
from ditto.storage import Json

_NOT_MEASURED = "not measured"


class Headline(NamedTuple):
    """`measure` is the key under which the verdict may name the figure as harmed."""

    label: str
    value: str
    detail: str
    measure: str


def compared(results: Json) -> tuple[Json | None, Json | None]:
    """The results before and after. A model that was measured alone is "after"."""
    if results["kind"] == "evaluate":
        return results.get("before"), results
    return results.get("before"), results.get("after")


def headlines(results: Json) -> list[Headline]:
    before, after = compared(results)
    if after is None:
        return []
    looping = f"{sum(map(bool, after['loops']))} of {after['count']} texts"
    solved = sum(task["solved"] for task in (before or after).get("tasks", []))
    if before is None:
        content = f"{after['content']:.0f}" if "content" in after else _NOT_MEASURED
        return [
            Headline("Loops", _share(after, "loop_rate"), looping, "loop_rate"),
            Headline("Tasks solved", _share(after, "tasks_solved"), f"{solved} of {len(after.get('tasks', []))}", ""),
            Headline("Content", content, "compressed bytes a text", "content"),
        ]
    kept = f"{solved - len(lost_tasks(before, after))} of the {solved} that the original solved"
    content = f"{after['content'] / before['content']:.2f}×" if before.get("content") else _NOT_MEASURED
    return [
        Headline(
            "Loops", f"{_share(before, 'loop_rate')} → {_share(after, 'loop_rate')}", f"{looping} now", "loop_rate"
        ),
        Headline("Tasks kept", _share(after, "tasks_kept"), kept, "tasks_kept"),
        Headline("Unchanged choices", _share(after, "same_choice"), "on the original's healthy texts", "same_choice"),
        Headline("Content", content, "compressed size, over the original's", "content"),
    ]


def _share(result: Json, name: str) -> str:
    return f"{result[name]:.0%}" if name in result else _NOT_MEASURED
