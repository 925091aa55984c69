"""Everything that a program can call or pass: names, parameters, config keys, flags and presets."""

import inspect
import re
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, is_dataclass
from io import StringIO

import ditto
from ditto.cli.main import main

COMMANDS = ("train", "evaluate", "score", "probe", "neurons", "compare")


def parameters(function):
    """Each parameter as [name, kind, whether it may be left out]."""
    found = inspect.signature(function).parameters.values()
    return [[parameter.name, parameter.kind.name, parameter.default is not parameter.empty] for parameter in found]


def signatures():
    found = {}
    for name in [*ditto.__all__, "DittoSFTTrainer"]:
        public = getattr(ditto, name)
        if name not in ("DittoError", "RepetitionMetric"):
            found[name] = parameters(public)
        if is_dataclass(public):
            methods = inspect.getmembers(public, inspect.isroutine)
            found |= {f"{name}.{method}": parameters(code) for method, code in methods if not method.startswith("_")}
    return found


def attributes():
    settings = (ditto.DittoConfig, ditto.EvaluationConfig, ditto.NeuronConfig)
    return {kind.__name__: [name for name in dir(kind) if not name.startswith("_")] for kind in settings}


def flags(command, help_flag="--help"):
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main([command, help_flag])
    return sorted(set(re.findall(r"(?<=\[|\s)--[a-z][a-z_-]*", printed.getvalue().partition("\n\n")[0])))


def presets(names):
    return {name: asdict(ditto.DittoConfig.preset(name)) for name in names}
