"""ditto train MODEL [--data SOURCE] --out DIR"""

import argparse
from pathlib import Path

from ditto.cli.model_flags import add_model_and_data
from ditto.cli.run_flags import add_run_flags, opened_experiment
from ditto.cli.run_flags import parse as parse
from ditto.jobs.train import train
from ditto.report import terminal
from ditto.report.contents import sampled
from ditto.report.tables import before_after_table
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, "a chat model gets requests for long answers, and another writes its own text")
    parser.add_argument("--out", metavar="DIR", required=True, help="The run's folder. The same command resumes it.")
    add_run_flags(parser)


def run(arguments: argparse.Namespace) -> Json:
    with opened_experiment("train", arguments) as experiment:
        return train(experiment)


def show(results: Json, arguments: argparse.Namespace) -> None:
    folder = Path(arguments.out)
    where = f"The model is in {folder / 'model'}, and the report in {folder / 'report.html'}."
    terminal.show(
        terminal.samples_table(sampled(results)), before_after_table(results), results["verdict"]["text"], where
    )
