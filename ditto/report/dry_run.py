"""The tables of `ditto train --dry-run`."""

from ditto.report.table import Table
from ditto.storage import Json

_PARTS = {
    "weights": "Weights",
    "optimizer": "Gradients and optimizer",
    "reference": "Reference model",
    "activations": "Activations",
    "head": "Logits",
    "peak": "Peak in training",
    "cache_per_answer": "In generation, for each answer in the batch",
}


def dry_run_tables(plan: Json) -> list[Table | str]:
    settings = [
        [section, ", ".join(f"{name}={value}" for name, value in values.items())]
        for section, values in plan["config"].items()
    ]
    memory = [[label, f"{plan['bytes'][name] / 1e9:.2f}"] for name, label in _PARTS.items()]
    return [
        Table("Settings", ["Section", "Values"], settings),
        _what_was_read(plan["data"]),
        Table(f"Memory of one device, for rows of {plan['row_tokens']:,} tokens", ["Part", "GB"], memory),
        "--gradient_checkpointing saves most of the activations, and --lora --load-in-4bit most of the rest.",
        _time(plan["seconds"]),
    ]


def _what_was_read(data: Json | None) -> str:
    if not data:
        return "There is no data, so ditto makes its own prompts."
    return (
        f"Read {data['fields']}: {data['train']:,} rows to train on, {data['validation']:,} for validation, "
        f"{data['test']:,} for the test, and {data['logged_loops']:,} logged loops. "
        + ("The data has answers." if data["has_answers"] else "The data has only prompts.")
    )


def _time(seconds: Json | None) -> Table | str:
    if not seconds:
        return "The model does not fit on this device, so it could not be timed."
    stages = {**seconds, "in all": sum(seconds.values())}
    rows = [[name.capitalize(), f"{value / 60:.0f}"] for name, value in stages.items()]
    return Table("Rough time on one device", ["Stage", "Minutes"], rows)
