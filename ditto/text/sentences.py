"""Sentence boundaries in any script, in WikiText's spacing and inside quotations."""

import regex

_ABBREVIATIONS = "Mr|Mrs|Ms|Dr|Prof|Sr|Jr|St|Mt|Gen|Col|Lt|Sgt|Capt|Rev|Sen|Gov|Fig|vs|cf|e\\.g|i\\.e|approx"
_CLOSERS = r"""[\p{Pe}\p{Pf}"']*+"""
_END = regex.compile(
    rf"""
    # A full stop, but not that of an abbreviation, an initial or the number of a list item.
      \.(?<!(?:\b(?:{_ABBREVIATIONS}|[A-HJ-Z])|^[ ]{{0,8}}\d{{1,3}})\.)(?<!\.\.)\.*+{_CLOSERS}(?=\s|\Z)
    | [!?…](?<![!?…]{{2}})[!?…]*+{_CLOSERS}(?=\s|\Z)
    # The marks of other scripts need no space after them.
    | [[\p{{Sentence_Terminal}}།]--[.!?]]++{_CLOSERS}
    | (?<=\p{{Han}}|\p{{Hiragana}}|\p{{Katakana}})[!?]++{_CLOSERS}
    | (?<=\S)(?=[^\S\n]*+\n)
    """,
    regex.VERBOSE | regex.MULTILINE | regex.V1,
)


def sentence_ends(text: str) -> list[int]:
    """The offset just after each finished sentence. A line break finishes one too."""
    return list(dict.fromkeys(match.end() for match in _END.finditer(text)))


def split_sentences(text: str) -> list[str]:
    """Every sentence, an unfinished last one included, without the white space around it."""
    ends = sentence_ends(text)
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]
