"""What the commands that load a model have in common."""

import argparse
import os
from pathlib import Path

import torch
import transformers
from accelerate import PartialState

from ditto.cli.flags import add_flags, settings
from ditto.data.corpus import DataConfig
from ditto.jobs.single import SingleJob
from ditto.models.loading import Checkpoint, LoadOptions


def add_model_and_data(parser: argparse.ArgumentParser, without_data: str, model_is_optional: bool = False) -> None:
    parser.add_argument(
        "model", nargs="?" if model_is_optional else None, help="A model's name on the hub, or its folder."
    )
    parser.add_argument(
        "--data", metavar="SOURCE", help=f"A file, a folder or a hub data set. Without it, {without_data}."
    )


def add_measuring_flags(parser: argparse.ArgumentParser, without_data: str, model_is_optional: bool = False) -> None:
    add_model_and_data(parser, without_data, model_is_optional)
    parser.add_argument("--out", metavar="DIR", help="A folder for results.json and report.html.")
    parser.add_argument("--seed", type=int, default=42, metavar="N")
    add_flags(parser, DataConfig, "data")
    add_flags(parser, LoadOptions, "loading")


def single_job(arguments: argparse.Namespace) -> SingleJob:
    quiet_libraries()
    if "RANK" in os.environ:
        PartialState(cpu=not torch.accelerator.is_available())  # joins the launcher's other processes
    checkpoint = Checkpoint(arguments.model, settings(arguments, LoadOptions))
    folder = Path(arguments.out) if arguments.out else None
    return SingleJob(checkpoint, arguments.data, settings(arguments, DataConfig), folder, arguments.seed)


def quiet_libraries() -> None:
    # Models are loaded many times, each in a moment. A download shows a bar of its own.
    transformers.utils.logging.set_tqdm_hook(
        lambda factory, args, options: factory(*args, **{**options, "disable": True})
    )
