"""The `ditto` command. Only the chosen command's module is imported, which keeps `ditto score` quick."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import NoReturn

from ditto import __version__
from ditto.cli.short_help import SHORT_HELP
from ditto.errors import DittoError, Terminated
from ditto.io.files import printable
from ditto.signals import sigterm_handled
from ditto.storage import to_json

COMMANDS = {
    "train": "Train a model out of its loops, and report what it cost.",
    "evaluate": "Generate with one model and measure it.",
    "score": "Measure texts that exist already.",
    "probe": "Show whether each copy of a sentence makes the next more likely.",
    "neurons": "Find the neurons that drive a model's loops.",
    "compare": "Train our method and its rivals at one budget.",
}
MISTAKE, FAILURE, INTERRUPTED, TERMINATED = 2, 1, 130, 143


class Parser(argparse.ArgumentParser):
    """Raises a `DittoError` where argparse would exit."""

    def __init__(self, prog: str, description: str | None) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False)
        self.add_argument("--help-all", action="help", help="Show every flag.")

    def error(self, message: str) -> NoReturn:
        raise DittoError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def exit_status(work: Callable[[], None]) -> int:
    """Run `work`, turning what a user can mend into one message and no traceback."""
    # Torch then asks Linux for huge pages. Without them a CPU spends a sixth of an update on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        with _messages_on_stderr(), sigterm_handled(_terminate):
            work()
    except DittoError as error:
        return _fail(str(error), MISTAKE)
    except BrokenPipeError:
        return 0
    except (FloatingPointError, OSError) as error:
        return _fail(str(error), FAILURE)
    except KeyboardInterrupt as stop:
        status = TERMINATED if isinstance(stop, Terminated) else INTERRUPTED
        return _fail("Interrupted. The same command goes on from what was last saved.", status)
    return 0


def _dispatch(argv: list[str]) -> None:
    top = Parser("ditto", "Train language models out of repetition loops.")
    top.formatter_class = argparse.RawDescriptionHelpFormatter
    top.epilog = "commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    top.add_argument("--version", action="version", version=f"ditto {__version__}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    name = top.parse_args(argv[:1]).command
    if name in SHORT_HELP and {"-h", "--help"} & set(argv):
        print(f"{COMMANDS[name]}\n\n{SHORT_HELP[name]}", end="")
        top.exit()
    # Libraries print as they load and work, and stdout is for the result alone.
    with redirect_stdout(sys.stderr):
        command = import_module(f"ditto.cli.{name}")
    parser = Parser(f"ditto {name}", COMMANDS[name])
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="Print one JSON object in place of the tables.")
    arguments = command.parse(parser, argv[1:]) if hasattr(command, "parse") else parser.parse_args(argv[1:])
    with redirect_stdout(sys.stderr):
        result = command.run(arguments)
    if os.environ.get("RANK", "0") != "0":
        return
    if arguments.json:
        print(to_json(result, ensure_ascii=True))
    else:
        command.show(result, arguments)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("ditto"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("ditto: %(message)s"))
    propagated, logger.propagate = logger.propagate, False
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagated


def _terminate() -> NoReturn:
    """As an exception, so that locks and temporary files are cleaned up."""
    raise Terminated


def _fail(message: str, status: int) -> int:
    print(f"ditto: error: {printable(message)}", file=sys.stderr)
    return status
