"""The error for mistakes that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

_EXTRA_OF_MODULE = {"wandb_workspaces": "wandb"}
_MOST_LISTED = 30


class DittoError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the fix."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, as from a scheduler that wants its machine back."""


def require_extra(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        extra = _EXTRA_OF_MODULE.get(module, module)
        raise DittoError(f'{purpose} needs the {extra} extra. In a clone of ditto, run: pip install ".[{extra}]"')


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if len(names) <= _MOST_LISTED else ""
