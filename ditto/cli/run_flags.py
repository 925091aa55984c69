"""The flags of the commands and recipes that train."""

import argparse
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import fields

from transformers import HfArgumentParser, TrainingArguments

from ditto.cli.flags import add_flags, given
from ditto.cli.model_flags import quiet_libraries
from ditto.errors import DittoError, suggest
from ditto.jobs.experiment import Experiment
from ditto.jobs.given import Given
from ditto.jobs.run_config import SECTIONS
from ditto.recipe.presets import PRESETS
from ditto.storage import Json

WITHOUT_DATA = "a chat model gets requests for long answers, and another writes its own text"
# The neurons' settings have names that would be unclear beside these, and are for the config file.
_WITH_FLAGS = ("ditto", "run", "data", "evaluation", "loading")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any flag of transformers.TrainingArguments works too, such as --max_steps and --learning_rate."
    parser.add_argument("--config", metavar="FILE", help="A YAML file of settings. Flags override it.")
    parser.add_argument("--preset", metavar="NAME", help=f"Start from one of {', '.join(PRESETS)}.")
    for section in _WITH_FLAGS:
        add_flags(parser, SECTIONS[section], section)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> argparse.Namespace:
    arguments, rest = parser.parse_known_args(argv)
    arguments.training = _training_flags(rest, parser)
    return arguments


def opened_experiment(kind: str, arguments: argparse.Namespace) -> AbstractContextManager[Experiment]:
    return experiment_of(kind, arguments).opened()


def experiment_of(kind: str, arguments: argparse.Namespace) -> Experiment:
    quiet_libraries()
    overrides = {section: given(arguments, SECTIONS[section]) for section in _WITH_FLAGS}
    if arguments.preset:
        overrides["ditto"]["preset"] = arguments.preset
    settings = Given.read(arguments.config, {**overrides, "training": arguments.training})
    return Experiment(kind, arguments.model, arguments.data, arguments.out, settings)


def _training_flags(argv: list[str], ours: argparse.ArgumentParser) -> Json:
    parser = HfArgumentParser(TrainingArguments, allow_abbrev=False, exit_on_error=False)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
    try:
        values, unknown = parser.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise DittoError(f"{error}.") from error
    if unknown:
        known = [flag for source in (ours, parser) for flag in source._option_string_actions]
        hint = suggest(unknown[0].partition("=")[0], known)
        raise DittoError(f"Unknown argument {unknown[0]}. {hint or f'See `{ours.prog} --help-all`.'}")
    names = {spec.name for spec in fields(TrainingArguments)}
    return {name: value for name, value in vars(values).items() if name in names}
