"""DITTO's pseudo-repetition, on the model's own answers. It gives new loops after mining has run out of them."""

from itertools import cycle, islice
from random import Random

from ditto.data.examples import Row
from ditto.data.vocabulary import Vocabulary
from ditto.recipe.sources.stuck_marks import is_break

# These count tokens.
_LATEST_ONSET, _LOOP_LENGTH = 128, 144
_LONGEST_PHRASE, _LONGEST_PASSAGE = 8, 48
_PHRASE_SHARE, _LIST_SHARE = 0.25, 0.45

_ITEM_FORMS = (
    *("{item}", "{item}.", "* {item}", "- {item}", "*{item}*", "**{item}**", '"{item}"', "[{item}]", "## {item}"),
    *("{number}. {item}", "{number}) {item}.", "{label} {number}: {item}", "**{label} {number}**: {item}."),
)
_LABELS = ("Step", "Part", "Week", "Verse", "Question", "Option", "Chapter")
_SEPARATORS = ("\n", "\n", "\n\n", "\n\n", ", ", " ")
_MOST_ITEMS, _MOST_ITEM_WORDS = 3, 7


def with_made_up_loop(row: Row, vocabulary: Vocabulary, rng: Random) -> list[int]:
    """The prompt, the answer's beginning, and then its last sentences, its last few tokens or a list, over and over."""
    prompt = row.tokens[: row.start]
    answer = [token for token in row.tokens[row.start :] if token not in vocabulary.special]
    pieces = vocabulary.pieces(answer[:_LATEST_ONSET])
    breaks = [index for index in range(1, len(pieces)) if is_break(pieces, index)]
    passages = [(start, end) for start in breaks for end in breaks if 0 < end - start <= _LONGEST_PASSAGE]
    kind = rng.random()
    if kind < _LIST_SHARE:
        end = rng.choice([0, rng.choice([0, *breaks])])
        words = vocabulary.decode(rng.choice([prompt[-_LONGEST_PASSAGE:], answer[:_LATEST_ONSET]])).split()
        unit = vocabulary.encode("\n\n" * bool(end) + _endless_list(words, rng))
    elif passages and kind > _LIST_SHARE + _PHRASE_SHARE:
        start, end = rng.choice(passages)
        unit = answer[start:end]
    else:
        end = rng.randint(0, len(pieces))
        unit = answer[:end][-rng.randint(1, _LONGEST_PHRASE) :] + vocabulary.encode(rng.choice([",", ""]))
    return prompt + answer[:end] + (unit * _LOOP_LENGTH)[:_LOOP_LENGTH]


def _endless_list(words: list[str], rng: Random) -> str:
    """A few stretches of these words take turns as its items."""
    starts = [rng.randrange(len(words) or 1) for _ in range(rng.randint(1, _MOST_ITEMS))]
    items = [" ".join(words[start : start + rng.randint(1, _MOST_ITEM_WORDS)]).strip(".,:") for start in starts]
    form, label = rng.choice(_ITEM_FORMS), rng.choice(_LABELS)
    numbered = enumerate(islice(cycle(items), _LOOP_LENGTH), start=1)
    return rng.choice(_SEPARATORS).join(form.format(item=item, label=label, number=number) for number, item in numbered)
