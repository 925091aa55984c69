"""ditto neurons MODEL"""

import argparse

from ditto.cli.flags import add_flags, given
from ditto.cli.model_flags import add_measuring_flags, single_job
from ditto.errors import require_extra
from ditto.neurons.study import NeuronConfig
from ditto.report import terminal
from ditto.report.contents import tables_of
from ditto.storage import Json

_PAPER_SIZES = {
    "texts": 1000,
    "intervention_texts": 100,
    "max_candidates": 100_000,
    "counts": (10, 50, 100, 500, 1000, 2000),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_measuring_flags(parser, "the model starts from nothing, as in the paper")
    parser.add_argument("--paper", action="store_true", help="The paper's sizes: 1,000 texts, and 100 an intervention.")
    parser.add_argument("--report-to", "--report_to", choices=["none", "wandb"], help="Also send the figures to wandb.")
    parser.add_argument(
        "--save-edit", action="store_true", help="Save the model with its loop neurons scaled, in --out."
    )
    add_flags(parser, NeuronConfig, "neurons")


def run(arguments: argparse.Namespace) -> Json:
    config = NeuronConfig(**{**(_PAPER_SIZES if arguments.paper else {}), **given(arguments, NeuronConfig)})
    if arguments.report_to == "wandb":
        require_extra("wandb", "--report-to wandb")
    results = single_job(arguments).neurons(config, arguments.save_edit)
    if arguments.report_to == "wandb":
        from ditto.report.wandb_log import log_report

        log_report(results)
    return results


def show(results: Json, arguments: argparse.Namespace) -> None:
    terminal.show(
        *tables_of(results), f"{results['texts']} looping texts were scored, of {results['candidates']} tried."
    )
