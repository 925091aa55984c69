"""Sending results to wandb, in sections. Nothing here runs unless the user asked for wandb."""

import io
import os
from collections.abc import Mapping
from typing import Any

from ditto.errors import require_extra
from ditto.evaluation.checklist import MEASURES
from ditto.recipe.build import build_recipe
from ditto.recipe.config import DittoConfig
from ditto.recipe.stream import log_keys
from ditto.report.contents import loop_curve, sampled, sections
from ditto.report.figures import Figures, png
from ditto.storage import Json

STEP = "train/global_step"
CURVE = "repetition/Texts that have looped"


def begin_run(group: str, name: str, settings: Json) -> None:
    """End the present run and begin another, since each stage counts its updates from 0."""
    wandb = _wandb()
    wandb.finish()
    # The project is the one that the trainer would choose.
    wandb.init(project=os.getenv("WANDB_PROJECT", "huggingface"), group=group, name=name, config=settings)


def log_evaluation(result: Json, step: int) -> None:
    """One evaluation during training: each measure under its section, and the continuations."""
    scalars = {f"{measure.section}/{name}": result[name] for name, measure in MEASURES.items() if name in result}
    _run().log({**scalars, "samples/latest": _samples({"Text": result}), STEP: step})


def log_figures(section: str, figures: Figures, scalars: Mapping[str, float], step: int) -> None:
    _run().log(
        {**_images(section, figures), **{f"{section}/{name}": value for name, value in scalars.items()}, STEP: step}
    )


def log_report(results: Json) -> None:
    """All that the HTML page shows. It ends the run, whose farewell would otherwise follow the result on stdout."""
    wandb, run = _wandb(), _run()
    content = _images("repetition", loop_curve(results))
    for section in sections(results):
        content |= _images(section.title.lower(), section.figures)
        for table in section.tables:
            content[f"{section.title.lower()}/{table.title}"] = wandb.Table(columns=table.header, data=table.rows)
    if shown := sampled(results):
        content["samples/side by side"] = _samples(shown)
    for column, result in shown.items():
        content |= {f"{column.lower()}/{name}": result[name] for name in MEASURES if name in result}
    run.log(content)
    if "verdict" in results:
        run.summary["verdict"] = results["verdict"]["text"]
    run.finish()


def dashboard(entity: str, project: str) -> Any:
    """The layout of a workspace for ditto's runs. Call `.save()` on it."""
    require_extra("wandb_workspaces", "The dashboard")
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as panels

    losses = (*log_keys([*build_recipe(DittoConfig()), *build_recipe(DittoConfig(learn_data=False))]), "stuck_answers")
    curves: dict[str, list[str]] = {"training": [f"train/{name}" for name in losses]}
    for name, measure in MEASURES.items():
        curves.setdefault(measure.section, []).append(f"{measure.section}/{name}")
    curves["neurons"] = ["neurons/overlap", "neurons/rank_correlation", "neurons/top_delta_after"]
    layout = [
        workspaces.Section(name=name, panels=[panels.LinePlot(x=STEP, y=[key]) for key in keys], is_open=True)
        for name, keys in curves.items()
    ]
    layout.append(workspaces.Section(name="loops by length", panels=[panels.MediaBrowser(media_keys=[CURVE])]))
    samples = [panels.WeavePanelSummaryTable(table_name=f"samples/{name}") for name in ("latest", "side by side")]
    layout.append(workspaces.Section(name="samples", panels=samples, is_open=True))
    return workspaces.Workspace(entity=entity, project=project, name="ditto", sections=layout)


def _wandb() -> Any:
    require_extra("wandb", "Reporting to wandb")
    import wandb

    return wandb


def _run() -> Any:
    wandb = _wandb()
    return wandb.run or wandb.init(project=os.getenv("WANDB_PROJECT", "ditto"))


def _images(section: str, figures: Figures) -> Json:
    from PIL import Image

    # wandb makes a file name of each key.
    names = {
        title: "".join(c if c.isascii() and c.isalnum() else " " for c in title.replace("Δ", "delta"))
        for title in figures
    }
    return {
        f"{section}/{' '.join(names[title].split())}": _wandb().Image(
            Image.open(io.BytesIO(png(figure))), caption=title
        )
        for title, figure in figures.items()
    }


def _samples(columns: Mapping[str, Json]) -> Any:
    sides = zip(*(result["samples"] for result in columns.values()), strict=True)
    rows = [[side[0]["prompt"], *(sample["text"] for sample in side)] for side in sides]
    return _wandb().Table(columns=["Prompt", *columns], data=rows)
