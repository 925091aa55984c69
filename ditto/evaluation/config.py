"""The settings of an evaluation."""

from dataclasses import dataclass

from ditto.generation.decoding import Decoding
from ditto.options import option

CHAT_NEW_TOKENS = 1024


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(Decoding):
    """Texts are long, since loops begin late. The paper's measures read their first `paper_tokens` tokens."""

    new_tokens: int = option(
        512, "The most tokens to generate. The commands give a chat model 1,024 and a summariser 100.", low=1
    )
    stop_at_loop: bool = option(True, "Stop a text once it is certain to stay in its loop. Beam search never does.")
    prompts: int = option(64, "How many prompts to continue.", low=1)
    prefix_tokens: int = option(50, "Tokens of plain text in each prompt.", low=1)
    paper_tokens: int = option(100, "How many of a text's first tokens Rep-n, Rep-Sen and MAUVE read.", low=1)
    tasks: str | None = option(
        None, "A file of your own prompts with right answers, checked beside the built-in tasks."
    )
    task_count: int = option(84, "How many built-in tasks the model carries out; 0 skips them.", low=0)
    perplexity_rows: int = option(32, "How many rows perplexity and accuracy are measured on.", low=1)
    judge: str | None = option(None, "The model that judges fluency. null: the model before training.")
    mauve: bool = option(False, "Also compute MAUVE, which needs the mauve extra.")
    mauve_featuriser: str = option("openai-community/gpt2-large", "The model whose features MAUVE compares.")
    probe_sentences: int = option(4, "Sentences per corpus in the self-reinforcement probe; 0 skips it.", low=0)
    probe_copies: int = option(8, "Copies of each of those sentences.", low=2)

    def __post_init__(self) -> None:
        object.__setattr__(self, "stop_at_loop", self.stop_at_loop and self.decoding != "beam")
        super().__post_init__()

    @property
    def row_length(self) -> int:
        """Of the held-out rows of plain text: a prefix, and as much of its continuation as is compared."""
        return self.prefix_tokens + min(self.new_tokens, self.paper_tokens)


def default_new_tokens(is_chat: bool, is_seq2seq: bool, positions: int, prefix_tokens: int) -> int:
    """As long as loops need to show, and no longer than the model's positions allow."""
    if is_seq2seq:
        return min(EvaluationConfig.paper_tokens, positions)
    if is_chat:
        return min(CHAT_NEW_TOKENS, positions // 2)
    return max(min(EvaluationConfig.new_tokens, positions - prefix_tokens), 1)
