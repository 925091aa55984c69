"""ditto train MODEL [--data SOURCE] --out DIR"""

import argparse
import tempfile
from pathlib import Path

from ditto.cli.model_flags import add_model_and_data
from ditto.cli.run_flags import WITHOUT_DATA, add_run_flags, experiment_of, opened_experiment
from ditto.cli.run_flags import parse as parse
from ditto.errors import DittoError
from ditto.jobs.dry_run import dry_run
from ditto.jobs.train import train
from ditto.report import terminal
from ditto.report.contents import sampled
from ditto.report.dry_run import dry_run_tables
from ditto.report.tables import before_after_table
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, WITHOUT_DATA)
    parser.add_argument("--out", metavar="DIR", help="The run's folder. The same command resumes it.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Only show the settings, what was read, and the time and memory needed."
    )
    add_run_flags(parser)


def run(arguments: argparse.Namespace) -> Json:
    if arguments.dry_run:
        with tempfile.TemporaryDirectory(prefix="ditto-") as unused:
            arguments.out = arguments.out or unused
            return dry_run(experiment_of("train", arguments))
    if not arguments.out:
        raise DittoError("Name a folder for the run with --out.")
    with opened_experiment("train", arguments) as experiment:
        return train(experiment)


def show(results: Json, arguments: argparse.Namespace) -> None:
    if arguments.dry_run:
        terminal.show(*dry_run_tables(results))
        return
    folder = Path(arguments.out)
    where = f"The model is in {folder / 'model'}, and the report in {folder / 'report.html'}."
    terminal.show(
        terminal.samples_table(sampled(results)), before_after_table(results), results["verdict"]["text"], where
    )
