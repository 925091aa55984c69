"""Tasks that the model carries out by itself and a program checks. One wrong token in a hundred fails one."""

from collections.abc import Sequence
from dataclasses import replace

from ditto.data.chat import encode_request
from ditto.data.examples import Prompt
from ditto.evaluation.check import Check
from ditto.evaluation.trial import LocalTrial, Trial
from ditto.metrics.intervals import flatten, proportion
from ditto.metrics.measure import Measure
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.storage import Json
from ditto.tasks.catalog import make_tasks
from ditto.tasks.task import Task
from ditto.tasks.user_tasks import read_tasks

_CHAT_TOKENS, _BASE_TOKENS = 256, 96


def _run(trial: Trial) -> Json:
    config = trial.config
    if isinstance(trial, LocalTrial) and is_seq2seq(trial.model):
        return {}
    tasks = make_tasks(trial.split, config.task_count, trial.seed, trial.is_chat)
    outputs = _carry_out(trial, tasks, _room_for_built_in_tasks(trial))
    # The user's tasks stay unseen until the test, so that no checkpoint is chosen for passing them.
    if config.tasks and trial.split == "test":
        tasks += (own := read_tasks(config.tasks))
        outputs += _carry_out(trial, own, max(config.new_tokens, _CHAT_TOKENS))
    if not tasks:
        return {}
    records = [
        {"kind": task.kind, "prompt": task.prompt, "text": text, "solved": task.is_solved(text)}
        for task, text in zip(tasks, outputs, strict=True)
    ]
    solved = [bool(record["solved"]) for record in records]
    earlier = (trial.baseline or {}).get("tasks", [])
    kept = [now for was, now in zip(earlier, solved, strict=False) if was["solved"]]
    return {
        **flatten({"tasks_solved": proportion(solved), "tasks_kept": proportion(kept) if kept else None}),
        "tasks": records,
    }


def _room_for_built_in_tasks(trial: Trial) -> int:
    """Their answers are short, but a model that reasons, as a served one may, needs room for that first."""
    if not trial.is_chat:
        return _BASE_TOKENS
    may_reason = not isinstance(trial, LocalTrial) or "think" in str(trial.vocabulary.tokenizer.chat_template).lower()
    return max(trial.config.new_tokens, _CHAT_TOKENS) if may_reason else _CHAT_TOKENS


def _carry_out(trial: Trial, tasks: Sequence[Task], new_tokens: int) -> list[str]:
    prompts = [
        Prompt([], messages=task.conversation) if trial.is_chat else Prompt([], text=task.prompt) for task in tasks
    ]
    if isinstance(trial, LocalTrial):
        limit = position_limit(base_of(trial.model).config)
        new_tokens = min(new_tokens, limit // 2)
        prompts = [Prompt(_tokens(prompt, trial)[new_tokens - limit :]) for prompt in prompts]
    # A right answer can look like a loop, so none is stopped for one.
    decoding = replace(trial.config, new_tokens=new_tokens, min_new_tokens=0, stop_at_loop=False)
    return [done.text for done in trial.generator.complete(prompts, decoding, (trial.seed, "tasks"), "Tasks")]


def _tokens(prompt: Prompt, trial: LocalTrial) -> list[int]:
    vocabulary = trial.vocabulary
    return (
        encode_request(prompt.messages, vocabulary)
        if prompt.messages
        else vocabulary.opening + vocabulary.encode(prompt.text)
    )


def lost_tasks(before: Json, after: Json) -> list[Json]:
    """The tasks that the first model solved and the second did not, each with both answers."""
    pairs = zip(before.get("tasks", []), after.get("tasks", []), strict=False)
    return [{**now, "before": was["text"]} for was, now in pairs if was["solved"] and not now["solved"]]


CHECK = Check(
    {
        "tasks_kept": Measure("Tasks kept", "unchanged", "lower", 0.04, perfect=1.0),
        "tasks_solved": Measure("Tasks solved", "unchanged", "lower"),
    },
    _run,
    Trial,
)
