"""DITTO's pseudo-repetition, on the model's own answers. It gives new loops after mining has run out of them."""

from random import Random

from ditto.data.vocabulary import Vocabulary
from ditto.recipe.sources.stuck_marks import is_break

# These count tokens.
_LATEST_ONSET, _LOOP_LENGTH = 128, 128
_LONGEST_PHRASE, _LONGEST_PASSAGE = 8, 48
_PHRASE_SHARE = 0.4


def with_made_up_loop(answer: list[int], vocabulary: Vocabulary, rng: Random) -> list[int]:
    """The answer's beginning, and then its last sentences, lines or few tokens over and over."""
    pieces = vocabulary.pieces(answer[:_LATEST_ONSET])
    breaks = [index for index in range(1, len(pieces)) if is_break(pieces, index)]
    passages = [(start, end) for start in breaks for end in breaks if 0 < end - start <= _LONGEST_PASSAGE]
    if passages and rng.random() > _PHRASE_SHARE:
        start, end = rng.choice(passages)
        unit = answer[start:end]
    else:
        end = rng.randint(0, len(pieces))
        unit = answer[:end][-rng.randint(1, _LONGEST_PHRASE) :] + vocabulary.encode(rng.choice([",", ""]))
    return answer[:end] + (unit * _LOOP_LENGTH)[:_LOOP_LENGTH]
