"""Maximum likelihood."""

from dataclasses import dataclass

from torch import Tensor

from ditto.recipe.term import LossTerm, TokenLogprobs


@dataclass(frozen=True)
class CrossEntropy(LossTerm):
    """−log p of every target."""

    name = "mle"

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return -tokens.target


@dataclass(frozen=True)
class CopyCrossEntropy(LossTerm):
    """−log p of the repeats that are right. The rest of such a row is made up, and not worth learning."""

    name = "copy"

    def __call__(self, tokens: TokenLogprobs) -> Tensor:
        return -tokens.target[tokens.is_copied]
