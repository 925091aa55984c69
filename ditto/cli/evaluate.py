"""ditto evaluate MODEL [--data SOURCE], or ditto evaluate --endpoint URL"""

import argparse
from pathlib import Path

from ditto.cli.flags import add_flags, given, settings
from ditto.cli.model_flags import add_measuring_flags, single_job
from ditto.errors import DittoError
from ditto.evaluation.config import EvaluationConfig
from ditto.io.reading import ReadOptions
from ditto.jobs.served import evaluate_served
from ditto.report import terminal
from ditto.report.contents import sampled, sections
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_flags(parser, "a chat model gets requests for long answers", model_is_optional=True)
    parser.add_argument("--against", metavar="MODEL", help="The model before training, for a verdict on what changed.")
    parser.add_argument(
        "--endpoint",
        metavar="URL",
        help="An OpenAI-compatible server, as http://localhost:8000/v1. MODEL then chooses among its models.",
    )
    add_flags(parser, EvaluationConfig, "evaluation")


def run(arguments: argparse.Namespace) -> Json:
    evaluation = given(arguments, EvaluationConfig)
    if not arguments.endpoint:
        if not arguments.model:
            raise DittoError("Give a model, or a server with --endpoint. See `ditto evaluate --help`.")
        return single_job(arguments).evaluate(evaluation, arguments.against)
    if arguments.against:
        raise DittoError("--against needs both models' weights, and does not work with --endpoint.")
    folder, reading = Path(arguments.out) if arguments.out else None, settings(arguments, ReadOptions)
    return evaluate_served(
        arguments.endpoint, arguments.model, arguments.data, reading, evaluation, folder, arguments.seed
    )


def show(results: Json, arguments: argparse.Namespace) -> None:
    terminal.show(terminal.samples_table(sampled(results)))
    for section in sections(results):
        terminal.show(*section.tables, *filter(None, [section.note]))
    if "verdict" in results:
        terminal.show(results["verdict"]["text"])
