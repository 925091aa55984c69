"""Whether a text holds the right Python. The code is parsed and never run."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from textwrap import dedent

from ditto.tasks.wrapping import any_loops

Reading = Callable[[ast.AST], object]
"""What a node says that matters to a task, or None."""

_FENCED = re.compile(r"```[\w+-]*[ \t]*\n(.*?)```", re.DOTALL)


def holds_code(text: str, answer: str, read: Reading) -> bool:
    """Whether a piece of code in `text` parses and, under `read`, says what `answer` says."""
    wanted = _facts(answer, read)
    if text.count("```") % 2:
        return False
    pieces = _FENCED.findall(text) or [_without_prose(text)]
    right = [piece for piece in pieces if _facts(piece, read) == wanted]
    # A later piece may show the same data as printed output, but the very same piece again is a repeat.
    if not right or len(set(right)) < len(right):
        return False
    before, _, after = text.partition(right[0])
    comments = [line for line in right[0].splitlines() if line.lstrip().startswith("#")]
    return not any_loops(before, after, "\n".join(comments))


def _without_prose(text: str) -> str:
    """Code that has no fences runs from its first line to its last, and a sentence before or after is left out."""
    lines = text.splitlines(keepends=True)
    is_code = [bool(line.strip()) and not re.match(r"[A-Z][a-z']*[ ,!.](?!\s*=)", line) for line in lines]
    code_lines = [index for index, flag in enumerate(is_code) if flag]
    return "".join(lines[code_lines[0] : code_lines[-1] + 1]) if code_lines else ""


def _facts(code: str, read: Reading) -> list[object] | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # a model's odd escapes are no concern of the user's
            tree = ast.parse(dedent(code))
        return [fact for fact in map(read, _in_order(tree)) if fact is not None]
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: too deeply nested
        return None


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _in_order(child)
