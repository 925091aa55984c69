"""The command line that the scripts in recipes/ share."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import torch

from ditto import ranks
from ditto.cli.main import Parser, exit_status
from ditto.cli.run_flags import add_run_flags, opened_experiment, parse
from ditto.jobs.experiment import Experiment
from ditto.report import terminal
from ditto.report.contents import tables_of
from ditto.storage import Json


class Setting(NamedTuple):
    """A recipe's defaults on one kind of hardware."""

    config: Path
    model: str
    data: str


def run_recipe(recipe: Callable[[Experiment], Json], kind: str, *, gpu: Setting, cpu: Setting) -> None:
    """Run `recipe` in the setting that suits the hardware, as far as the flags do not say otherwise, and exit."""
    has_gpu = torch.cuda.is_available()
    setting = gpu if has_gpu else cpu

    def work() -> None:
        parser = Parser(sys.argv[0], recipe.__doc__)
        parser.add_argument("--model", default=setting.model, help="Default here: %(default)s.")
        parser.add_argument(
            "--data", default=setting.data, help="A file, a folder or a hub data set. Default: %(default)s."
        )
        parser.add_argument("--out", default=f"runs/{Path(sys.argv[0]).stem}", help="Default: %(default)s.")
        add_run_flags(parser)
        arguments = parse(parser)
        if not arguments.config:
            arguments.config = setting.config
            print(
                f"Found {'a' if has_gpu else 'no'} GPU, so using {setting.config} with {arguments.model}.",
                file=sys.stderr,
            )
        with redirect_stdout(sys.stderr), opened_experiment(kind, arguments) as experiment:
            results = recipe(experiment)
        if ranks.is_main():
            verdict = [results["verdict"]["text"]] if "verdict" in results else []
            terminal.show(*tables_of(results), *verdict, f"The report is in {experiment.folder / 'report.html'}.")

    sys.exit(exit_status(work))
