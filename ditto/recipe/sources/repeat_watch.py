"""Rows mined from a model's own greedy text: which tokens repeat, and what earlier token each one repeats."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ditto.data.examples import NO_COPY, Prompt, Row
from ditto.text.words import repeats_itself

# A model that continues JSON or a table is right to repeat its keys. There only a long repeat is a loop.
_NGRAM_IN_REPETITIVE_DATA = 32


def whole_ngrams(row: Row, ngram: int) -> Row:
    """The row with every token inside a repeated n-gram penalised, as UL-seq has it, and not only the last."""
    previous = list(row.previous)
    for at, earlier in enumerate(row.previous):
        if earlier != NO_COPY:
            previous[at - ngram + 1 : at] = range(earlier - ngram + 1, earlier)
    return replace(row, previous=previous)


class RepeatWatch:
    """Follows one continuation as it is written. Only its own tokens count: quoting the prompt is no loop.

    With `is_number`, near-repeats count too: any number matches any other, and one token may have changed.
    """

    def __init__(self, prompt: Prompt, ngram: int, is_number: Callable[[int], bool] | None = None) -> None:
        self._prompt, self._ngram, self._is_number = prompt, ngram, is_number
        self._written: list[int] = []
        self._previous: list[int] = []
        self._followers: dict[Hashable, dict[int, int]] = {}

    @classmethod
    def for_data(cls, prompt: Prompt, ngram: int, is_number: Callable[[int], bool] | None) -> "RepeatWatch":
        """Lenient where the data that the prompt came from repeats itself."""
        if repeats_itself(prompt.reference):
            return cls(prompt, max(ngram, _NGRAM_IN_REPETITIVE_DATA))
        return cls(prompt, ngram, is_number)

    def repeats(self) -> dict[int, int]:
        """The tokens that would complete an earlier n-gram, each with its latest position in the row."""
        return {token: at for key in self._keys() for token, at in self._followers.get(key, {}).items()}

    def write(self, token: int, penalised_position: int) -> None:
        for key in self._keys():
            self._followers.setdefault(key, {})[token] = len(self._prompt.tokens) + len(self._written)
        self._written.append(token)
        self._previous.append(penalised_position)

    def row(self) -> Row:
        prompt = self._prompt
        previous = [NO_COPY] * len(prompt.tokens) + self._previous
        return Row(prompt.tokens + self._written, len(prompt.tokens), prompt.source, previous)

    def _keys(self) -> list[Hashable]:
        """The contexts under which the next token is filed. The near one comes first, so the exact one wins."""
        size = self._ngram - 1
        context: Sequence[int | None] = self._written[-size - 2 :]
        keys: list[Hashable] = []
        if self._is_number:
            context = [None if self._is_number(token) else token for token in self._written[-size - 2 :]]
            if len(context) == size + 2:
                keys.append(("then any token", *context[:-1]))
        return [*keys, tuple(context[-size:])] if len(context) >= size else keys
