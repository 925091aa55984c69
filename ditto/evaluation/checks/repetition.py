"""How many texts loop and by which length, and the paper's rates on their first tokens."""

import regex

from ditto.evaluation.check import Check
from ditto.evaluation.trial import LocalTrial, Trial
from ditto.metrics.intervals import flatten, mean
from ditto.metrics.measure import Measure
from ditto.metrics.scoring import TEXT_MEASURES, score
from ditto.models.structure import is_seq2seq
from ditto.storage import Json
from ditto.text.words import repeated_share, split_words

_OF_WHOLE_TEXTS = ("loop_rate", "loops", "lost_to_loops")
_CURVE_POINTS = 32


def _run(trial: Trial) -> Json:
    completions, config = trial.completions, trial.config
    if isinstance(trial, LocalTrial) and is_seq2seq(trial.model):
        whole = first = score(trial.texts, trial.reference_texts, tokens=[done.tokens for done in completions])
    else:
        # Tokens where there are any, since a loop of line breaks has no words.
        tokens = [done.tokens[: config.paper_tokens] for done in completions] if isinstance(trial, LocalTrial) else None
        whole, first = score(trial.texts), score(list(map(trial.opening, completions)), tokens=tokens)
    onsets = [
        loop and trial.token_at(done, loop["onset"]) for done, loop in zip(completions, whole["loops"], strict=True)
    ]
    word_rates = [repeated_share(split_words(regex.sub(r"\d+", "0", text)), 4) for text in trial.texts]
    words = flatten({"rep_4_words": mean(word_rates)})
    return {
        **first,
        **_of_whole_texts(whole),
        **words,
        "intervals": first["intervals"] | _of_whole_texts(whole["intervals"]) | words["intervals"],
        "per_prompt": {"loop_rate": [onset is not None for onset in onsets], "rep_4_words": word_rates},
        "loop_onsets": onsets,
        "loop_curve": _curve(onsets, config.new_tokens),
    }


def _of_whole_texts(result: Json) -> Json:
    return {name: result[name] for name in _OF_WHOLE_TEXTS if name in result}


def _curve(onsets: list[int | None], longest: int) -> Json:
    """The share of texts whose first repeat has begun by each length."""
    lengths = sorted({longest * point // _CURVE_POINTS for point in range(_CURVE_POINTS + 1)})
    looped = [sum(onset is not None and onset <= length for onset in onsets) for length in lengths]
    return {"tokens": lengths, "share": [count / len(onsets) for count in looped]}


_WORDS = Measure("Repeated 4-grams of words, whole text", "repetition", "higher", 0.05)
CHECK = Check({"loop_rate": TEXT_MEASURES["loop_rate"], "rep_4_words": _WORDS, **TEXT_MEASURES}, _run, Trial)
