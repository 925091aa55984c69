"""The settings of an evaluation."""

from dataclasses import dataclass

from ditto.generation.decoding import Decoding
from ditto.options import option


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(Decoding):
    """The defaults are the paper's protocol, on fewer prompts."""

    prompts: int = option(64, "How many prompts to continue.", low=1)
    prefix_tokens: int = option(50, "Tokens of plain text in each prompt.", low=1)
    perplexity_rows: int = option(32, "How many rows perplexity and accuracy are measured on.", low=1)
    judge: str | None = option(None, "The model that judges fluency. null: the model before training.")
    mauve: bool = option(False, "Also compute MAUVE, which needs the mauve extra.")
    mauve_featuriser: str = option("openai-community/gpt2-large", "The model whose features MAUVE compares.")
    probe_sentences: int = option(4, "Sentences per corpus in the self-reinforcement probe; 0 skips it.", low=0)
    probe_copies: int = option(8, "Copies of each of those sentences.", low=2)

    @property
    def row_length(self) -> int:
        return self.prefix_tokens + self.new_tokens
