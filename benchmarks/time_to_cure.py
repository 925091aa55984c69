"""Minutes of training until few long answers loop: each method is trained anew, for ever more updates.

It takes the arguments of `ditto compare`, and the same command resumes.
"""

import argparse

from benchmarks.harness import print_table
from ditto.cli import compare, run_flags
from ditto.jobs.compare import recipe_of
from ditto.jobs.experiment import Experiment

CURED_LOOP_RATE = 0.05


def runs_until_cured(experiment: Experiment, method: str, budgets: list[int]) -> list[list[str]]:
    untrained, rows = experiment.measure("untrained"), []
    for updates in budgets:
        name = f"{method}-{updates}"
        record = experiment.train(name, recipe_of(method, experiment.config.ditto), max_steps=updates)
        result = experiment.measure(name, experiment.folder / name, untrained)
        rates = [f"{result[key]:.0%}" if key in result else "" for key in ("loop_rate", "tasks_kept")]
        rows.append([method, str(updates), f"{record['seconds'] / 60:.1f}", *rates])
        if result["loop_rate"] <= CURED_LOOP_RATE:
            break
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    compare.add_arguments(parser)
    parser.add_argument("--updates", type=int, nargs="+", default=[12, 40, 160], help="The budgets, in rising order.")
    parser.set_defaults(methods=["default", "ftpo", "v0.1"])
    arguments = run_flags.parse(parser)
    with run_flags.opened_experiment("compare", arguments) as experiment:
        rows = [row for method in arguments.methods for row in runs_until_cured(experiment, method, arguments.updates)]
    print_table(["Method", "Updates", "Minutes", "Loops", "Tasks kept"], rows)


if __name__ == "__main__":
    main()
