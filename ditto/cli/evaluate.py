"""ditto evaluate MODEL [--data SOURCE]"""

import argparse

from ditto.cli.flags import add_flags, given
from ditto.cli.model_flags import add_measuring_flags, single_job
from ditto.evaluation.config import EvaluationConfig
from ditto.report import terminal
from ditto.report.contents import sampled, tables_of
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_flags(parser, "the prompts are the model's own")
    add_flags(parser, EvaluationConfig, "evaluation")


def run(arguments: argparse.Namespace) -> Json:
    return single_job(arguments).evaluate(given(arguments, EvaluationConfig))


def show(results: Json, arguments: argparse.Namespace) -> None:
    terminal.show(terminal.samples_table(sampled(results)), *tables_of(results))
