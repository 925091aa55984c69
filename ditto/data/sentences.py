"""Finding sentences and words among an example's tokens."""

from bisect import bisect_left
from itertools import accumulate, pairwise
from typing import NamedTuple

from ditto.data.examples import Example
from ditto.data.vocabulary import Vocabulary
from ditto.text.sentences import sentence_ends
from ditto.text.words import word_ends


class Sentence(NamedTuple):
    """Token positions: of the sentence, of the one before it (perhaps none), and of the span that both lie in."""

    text: str
    positions: range
    context: range
    span: range


class SplitExample:
    """The spans of an example in which repeats may be built, and the sentences in those."""

    def __init__(self, example: Example, vocabulary: Vocabulary) -> None:
        self.spans = vocabulary.spans(example)
        self._pieces = {span: vocabulary.pieces(example.tokens[span.start : span.stop]) for span in self.spans}
        self.sentences: list[Sentence] = []
        for span, pieces in self._pieces.items():
            context = range(span.start, span.start)
            for start, end in pairwise([span.start, *self._token_ends(span, sentence_ends("".join(pieces)))]):
                text = "".join(pieces[start - span.start : end - span.start]).strip()
                if any(map(str.isalnum, text)):
                    self.sentences.append(Sentence(text, range(start, end), context, span))
                context = range(start, end)

    def word_ends(self, span: range) -> list[int]:
        """The position after each word of a span."""
        return self._token_ends(span, word_ends("".join(self._pieces[span])))

    def _token_ends(self, span: range, character_ends: list[int]) -> list[int]:
        """The position after the token in which each character offset falls."""
        offsets = list(accumulate(map(len, self._pieces[span])))
        return list(dict.fromkeys(span.start + bisect_left(offsets, end) + 1 for end in character_ends))
