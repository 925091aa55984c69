"""The user's own prompts with right answers, as tasks."""

from decimal import Decimal
from functools import partial
from pathlib import Path

import regex

from ditto.errors import DittoError
from ditto.io.reading import Document, Source
from ditto.tasks.json_check import holds_json, is_json
from ditto.tasks.task import Task
from ditto.tasks.wrapping import any_loops, without_reasoning

_RESULT_MARK = "####"
_NUMBER = regex.compile(r"(?:(?<![\w)])-)?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")
# In scripts without spaces, any character may begin a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TOKEN = regex.compile(rf"{_NUMBER.pattern}|[^\W{_UNSPACED}]+|\S")
_HOW_TO_MEND = (
    'Give each record a prompt and its right answer, as {"prompt": …, "completion": …} '
    'or as "messages" that end in the assistant\'s turn.'
)


def read_tasks(path: str) -> list[Task]:
    """A task for each record of a file, a folder or a hub data set. `is_right` judges the answers."""
    tasks = []
    for number, document in enumerate(Source(path, purpose="causal").slots(), start=1):
        try:
            tasks.append(_task(document or Document(), Path(path).name))
        except DittoError as error:
            raise DittoError(f"{path}: record {number} {error} {_HOW_TO_MEND}") from None
    if not tasks:
        raise DittoError(f"{path} holds no tasks. {_HOW_TO_MEND}")
    return tasks


def is_right(answer: str, output: str) -> bool:
    """Whether `output`, after its reasoning, gives `answer` and does not loop.

    - JSON must be there as equal JSON.
    - Of a worked answer, only what follows the last #### counts. If that is a number, it must be the output's last.
    - Anything else must stand in the output as whole words, white space, case and a final full stop aside.

    >>> is_right("Paris.", "It is paris, of course."), is_right("6 * 7 = 42 #### 42", "42, or rather 43")
    (True, False)
    """
    reply, result = without_reasoning(output), _result(answer)
    if is_json(result):
        return holds_json(reply, result)
    if _RESULT_MARK in answer and _NUMBER.fullmatch(result):
        last_number = [_value(number) for number in _NUMBER.findall(reply)[-1:]]
        return last_number == [_value(result)] and not any_loops(reply)
    return _holds_words(reply, result.removesuffix(".") or result)


def _task(document: Document, form: str) -> Task:
    if not document.messages or document.messages[-1]["role"] != "assistant":
        raise DittoError("has no answer.")
    *asked, last = document.messages
    answer = without_reasoning(last["content"]).strip()
    questions = [message["content"] for message in asked if message["role"] == "user"]
    if not _result(answer):
        raise DittoError("has an empty answer.")
    if not questions:
        raise DittoError("has no prompt.")
    return Task("own", form, questions[-1], answer, partial(is_right, answer), tuple(asked) if len(asked) > 1 else ())


def _result(answer: str) -> str:
    """A mark that has further lines after it is a Markdown heading."""
    whole = answer.strip()
    last_line = whole.rpartition("\n")[2]
    return last_line.rpartition(_RESULT_MARK)[2].strip() if _RESULT_MARK in last_line and not is_json(whole) else whole


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _holds_words(reply: str, expected: str) -> bool:
    matches = list(_TOKEN.finditer(reply))
    found = [match[0].casefold() for match in matches]
    wanted = [token.casefold() for token in _TOKEN.findall(expected)]
    for start in range(len(found)):
        if found[start : start + len(wanted)] == wanted:
            return not any_loops(reply[: matches[start].start()], reply[matches[start + len(wanted) - 1].end() :])
    return False
