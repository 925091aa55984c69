"""ditto compare MODEL [--data SOURCE] --out DIR"""

import argparse
from pathlib import Path

from ditto.cli.model_flags import add_model_and_data
from ditto.cli.run_flags import WITHOUT_DATA, add_run_flags, opened_experiment
from ditto.cli.run_flags import parse as parse
from ditto.jobs.compare import METHODS, USUAL_METHODS, compare
from ditto.report import terminal
from ditto.report.tables import comparison_table
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, WITHOUT_DATA)
    parser.add_argument("--out", metavar="DIR", required=True, help="The runs' folder. The same command resumes them.")
    add_run_flags(parser)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=USUAL_METHODS, metavar="NAME", help=" ".join(METHODS)
    )


def run(arguments: argparse.Namespace) -> Json:
    with opened_experiment("compare", arguments) as experiment:
        return compare(experiment, arguments.methods)


def show(results: Json, arguments: argparse.Namespace) -> None:
    terminal.show(comparison_table(results["methods"]), f"The plots are in {Path(arguments.out) / 'report.html'}.")
