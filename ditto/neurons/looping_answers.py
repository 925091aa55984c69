"""Collecting whole answers that loop, from a log or by letting the model write. A chat model's loops begin late."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.neurons.looping_texts import Found, SearchConfig, Text, warn_if_short
from ditto.text.loops import find_loop


def find_answers(
    generator: LocalGenerator, prompts: Sequence[Prompt], logged: Sequence[Row], config: SearchConfig
) -> Found:
    """The logged loops come first. Each prompt is answered once, greedily, until there are enough of both kinds."""
    assert config.answer_tokens
    wanted, vocabulary = config.texts + config.intervention_texts, generator.vocabulary
    decoding = Decoding(new_tokens=config.answer_tokens, stop_at_loop=True)
    found = Found(candidates=len(logged))

    def keep(row: Row, has_ended: bool) -> None:
        text = _as_text(row, vocabulary)
        if text.period and config.margin <= text.onset <= len(text.tokens) - config.margin:
            found.looping = [*found.looping, text][:wanted]
        elif not text.period and has_ended and len(text.tokens) > text.start + config.margin:
            found.clean = [*found.clean, text][: config.intervention_texts]

    for row in logged:
        keep(row, has_ended=False)
    prompts = prompts[: config.max_candidates]
    for first in range(0, len(prompts), config.batch_size):
        if len(found.looping) == wanted and len(found.clean) == config.intervention_texts:
            break
        batch = prompts[first : first + config.batch_size]
        for prompt, answer in zip(batch, generator.complete(batch, decoding, description="Answers"), strict=True):
            keep(Row(prompt.tokens + answer.tokens, len(prompt.tokens), prompt.source), answer.finish == "end")
        found.candidates += len(batch)
    warn_if_short(found, wanted)
    return found


def _as_text(row: Row, vocabulary: Vocabulary) -> Text:
    pieces = vocabulary.pieces(row.tokens[row.start :])
    if not (loop := find_loop("".join(pieces))):
        return Text(row.tokens, source=row.source, start=row.start)
    offsets = list(accumulate(map(len, pieces)))
    first_copy, onset = bisect_right(offsets, loop.start), bisect_right(offsets, loop.onset)
    return Text(row.tokens, row.start + onset, max(onset - first_copy, 1), row.source, row.start)
