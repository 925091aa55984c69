"""The self-reinforcement probe (Xu et al. 2022): does each copy of a sentence make the next more likely?"""

from collections.abc import Sequence

import numpy as np
from torch import nn

from ditto.data.examples import Row
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.copy_texts import STORY
from ditto.generation.own_text import start_prompt
from ditto.models.logprobs import score_rows
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.seeding import rng_for
from ditto.storage import Json

_SENTENCE_TOKENS = range(5, 31)
_RANDOM_TOKENS = (5, 10)


def probe(
    model: nn.Module,
    vocabulary: Vocabulary,
    in_domain: Sequence[str],
    count: int,
    copies: int,
    book: Sequence[str] = STORY,
    seed: int = 0,
) -> Json:
    """For each corpus that has a usable sentence, TP, IP and WR by copy. Copy 0 is the sentence's first occurrence."""
    rng = rng_for(seed, "probe")
    size = min(len(vocabulary.tokenizer), base_of(model).config.get_text_config().vocab_size)
    ordinary = [token for token in range(size) if token not in vocabulary.special]
    corpora = {"random": [rng.choices(ordinary, k=rng.randint(*_RANDOM_TOKENS)) for _ in range(count)]}
    for name, sentences in (("book", book), ("in_domain", in_domain)):
        encoded = [vocabulary.encode(f" {sentence}") for sentence in dict.fromkeys(sentences)]
        usable = [tokens for tokens in encoded if len(tokens) in _SENTENCE_TOKENS] or [t[:30] for t in encoded if t]
        corpora[name] = rng.sample(usable, min(count, len(usable)))
    return {name: curves(model, vocabulary, sentences, copies) for name, sentences in corpora.items() if sentences}


def curves(model: nn.Module, vocabulary: Vocabulary, sentences: Sequence[list[int]], copies: int) -> Json:
    start = [] if is_seq2seq(model) else start_prompt(model, vocabulary)
    longest = max((position_limit(base_of(model).config) - len(start)) // copies, 1)
    rows = [
        Row(start + tokens[:longest] * copies, len(start), tokens if is_seq2seq(model) else None)
        for tokens in sentences
    ]
    per_sentence = []
    for scores in score_rows(model, rows, "Probe"):
        logprobs, correct = (np.reshape(values, (copies, -1)) for values in (scores.logprobs, scores.correct))
        increased = logprobs > logprobs[0]
        per_sentence.append([np.exp(logprobs).mean(1), increased.mean(1), (increased & correct).mean(1)])
    return dict(zip(("tp", "ip", "wr"), np.mean(per_sentence, axis=0).tolist(), strict=True))
