"""Collecting texts that loop, by the procedure of Hiraoka and Inui (2025)."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field

from torch import Tensor, nn
from tqdm.auto import tqdm

from ditto import ranks
from ditto.data.examples import Prompt
from ditto.generation.decoding import draw
from ditto.generation.loop import generate
from ditto.options import Options, option
from ditto.seeding import rng_for
from ditto.storage import Json

logger = logging.getLogger(__name__)

_GRAM = 10
_WITHIN = 100


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Options):
    """How looping texts are searched for."""

    texts: int = option(16, "Looping texts to score the neurons on. The paper uses 1,000.", low=1)
    intervention_texts: int = option(16, "Texts for each intervention; 0 skips them. The paper uses 100.", low=0)
    max_candidates: int = option(1536, "The most texts to generate in the search.", low=1)
    sampled_tokens: int = option(10, "Tokens sampled at temperature 1 before greedy decoding.", low=0)
    greedy_tokens: int = option(200, "Tokens of greedy decoding.", low=1)
    margin: int = option(50, "Tokens that a looping text needs on each side of its onset.", low=1)
    batch_size: int = option(96, "Texts per batch of generation.", low=1)
    answer_tokens: int | None = option(
        None,
        "Search logged loops, and greedy answers of up to this length, with ditto's loop finder. null: as the paper.",
        low=1,
    )


@dataclass(frozen=True)
class Text:
    """`onset` is the position of the first token of the second copy; a text with no loop has period 0.

    A whole answer begins at `start`, after its prompt.
    """

    tokens: list[int]
    onset: int = 0
    period: int = 0
    source: list[int] | None = None
    start: int = 0


@dataclass
class Found:
    """The texts that a search kept, and how many it generated in all."""

    looping: list[Text] = field(default_factory=list)
    clean: list[Text] = field(default_factory=list)
    candidates: int = 0

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Json) -> "Found":
        looping, clean = ([Text(**text) for text in content[kind]] for kind in ("looping", "clean"))
        return cls(looping, clean, content["candidates"])


class LoopWatch:
    """Notices, token by token, one 10-gram three times at equal intervals within 100 tokens."""

    def __init__(self) -> None:
        self.onset = self.period = 0
        self._places: dict[tuple[int, ...], list[int]] = {}
        self._read = 0

    def loops(self, tokens: Sequence[int]) -> bool:
        """`tokens` must begin with those of the call before."""
        while not self.period and (third := self._read) + _GRAM <= len(tokens):
            places = self._places.setdefault(tuple(tokens[third : third + _GRAM]), [])
            for second in reversed(places):
                if (first := 2 * second - third) in places and third + _GRAM - first <= _WITHIN:
                    self.onset, self.period = second, third - second
                    break
            places.append(third)
            self._read += 1
        return bool(self.period)


def find_texts(
    model: nn.Module, prompts: Sequence[Prompt], ends: Collection[int], config: SearchConfig, seed: int
) -> Found:
    """Search until there are enough looping texts or the budget is spent. Texts with no loop are kept on the way."""
    wanted, found = config.texts + config.intervention_texts, Found()
    with tqdm(total=wanted, desc="Looping texts", leave=False, disable=not ranks.is_main()) as bar:
        while len(found.looping) < wanted and found.candidates < config.max_candidates:
            indices = range(found.candidates, min(found.candidates + config.batch_size, config.max_candidates))
            jobs = [(prompts[index % len(prompts)], (seed, index)) for index in indices]
            texts = ranks.map_batches(lambda batch: _write(model, batch, ends, config), jobs, config.batch_size)
            found.looping = [*found.looping, *(text for text in texts if text and text.period)][:wanted]
            clean = [*found.clean, *(text for text in texts if text and not text.period)]
            found.clean = clean[: config.intervention_texts]
            found.candidates = indices.stop
            bar.update(len(found.looping) - bar.n)
    warn_if_short(found, wanted)
    return found


def warn_if_short(found: Found, wanted: int) -> None:
    if len(found.looping) < wanted and ranks.is_main():
        logger.warning(
            "Found %d of %d looping texts in the budget of %d. Raise max_candidates, or give prompts.",
            *(len(found.looping), wanted, found.candidates),
        )


def _write(
    model: nn.Module, jobs: list[tuple[Prompt, tuple[int, int]]], ends: Collection[int], config: SearchConfig
) -> list[Text | None]:
    prompts, rngs = [prompt for prompt, _ in jobs], [rng_for(seed, "looping text") for _, seed in jobs]
    watches = [LoopWatch() for _ in jobs]
    length = config.sampled_tokens + config.greedy_tokens

    def choose(logits: Tensor, rows: list[int], tokens: list[list[int]]) -> list[int]:
        greedy = logits.argmax(1).tolist()
        is_sampled = [len(tokens[row]) - len(prompts[row].tokens) < config.sampled_tokens for row in rows]
        return [draw(logits[at].softmax(0), rngs[row]) if is_sampled[at] else greedy[at] for at, row in enumerate(rows)]

    def is_done(row: int, tokens: list[int]) -> bool:
        watch = watches[row]
        settled = watch.loops(tokens) and (watch.onset < config.margin or len(tokens) >= watch.onset + config.margin)
        return settled or tokens[-1] in ends

    texts: list[Text | None] = []
    for prompt, watch, written in zip(prompts, watches, generate(model, prompts, length, choose, is_done), strict=True):
        tokens = prompt.tokens + written
        has_margins = config.margin <= watch.onset <= len(tokens) - config.margin
        is_usable = has_margins if watch.period else len(written) == length
        texts.append(Text(tokens, watch.onset, watch.period, prompt.source) if is_usable else None)
    return texts
