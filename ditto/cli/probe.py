"""ditto probe MODEL"""

import argparse

from ditto.cli.model_flags import add_measuring_flags, single_job
from ditto.errors import DittoError
from ditto.report import terminal
from ditto.report.tables import probe_table
from ditto.storage import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_flags(parser, "the in-domain sentences are the model's own")
    parser.add_argument("--books", metavar="SOURCE", help="Where book sentences come from. Default: twelve built in.")
    parser.add_argument("--sentences", type=int, default=12, metavar="N", help="Sentences per corpus. Default: 12.")
    parser.add_argument("--copies", type=int, default=12, metavar="N", help="Copies of each. Default: 12.")


def run(arguments: argparse.Namespace) -> Json:
    if arguments.sentences < 1 or arguments.copies < 2:
        raise DittoError("The probe needs --sentences of at least 1 and --copies of at least 2.")
    return single_job(arguments).probe(arguments.sentences, arguments.copies, arguments.books)


def show(results: Json, arguments: argparse.Namespace) -> None:
    terminal.show(probe_table(results["probe"]))
