"""What DittoTrainer trains on, besides the user's data."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any, Literal

from ditto.errors import DittoError, suggest
from ditto.options import Options, option
from ditto.recipe.presets import PRESETS


@dataclass(frozen=True, kw_only=True)
class DittoConfig(Options):
    """`DittoConfig()` is our recipe and `DittoConfig.paper()` the published one. docs/method.md explains each part.

    A share counts rows per example in the update's batch.
    """

    mining: Literal["auto", "long", "short"] = option(
        "auto",
        "long: whole answers, changed only where they are stuck. short: v0.1's rows, with every repeat penalised. "
        "auto: long, unless one of short's settings is changed.",
    )
    mix: float = option(1.0, "The share of updates that work on repeats; 0 is plain MLE.", low=0, high=1)
    learn_data: bool = option(True, "Learn the data. If off, the loss on it is the KL from the reference model.")
    data_weight: float = option(1.0, "Weight of the data loss: cross-entropy, or KL if learn_data is off.", low=0)

    # Of long mining.
    answer_tokens: int = option(512, "The most tokens of a mined answer.", low=2)
    answers_per_round: int = option(64, "Answers mined at once, by the model as it is by then.", low=1)
    answer_reuse: int = option(2, "How often each mined answer is trained on.", low=1)
    mining_batch_size: int = option(64, "Answers generated side by side.", low=1)
    cure_after: float = option(0.67, "With learn_data, the share of the run that is plain fine-tuning.", low=0, high=1)
    turn_weight: float = option(0.4, "Weight of the loss that ranks a new word above the next word of a repeat.", low=0)
    turn_reach: float = option(2.5, "How many logits behind the repeat that word may be in the reference model.", low=0)
    early_turns: bool = option(False, "Turn only near the start of a sentence or line, and until the answer is stuck.")
    strict_turns: bool = option(False, "Rank the new word above every other repeat and the end too.")
    exit_weight: float = option(3.0, "Weight of the loss that ends a stuck answer after a sentence or a line.", low=0)
    exit_staleness: int = option(36, "How many tokens of such an answer may repeat before that.", low=0, high=51)
    hold: float = option(2.0, "Without learn_data, weight of the KL from the reference on all other tokens.", low=0)
    choice_weight: float = option(2.0, "Without learn_data, weight of the loss that keeps its first choices.", low=0)
    task_share: float = option(1.0, "The share of rows in which repeating is right, such as lists and tables.", low=0)
    task_weight: float = option(2.0, "Weight of those rows beside the mined ones.", low=0)

    # Of short mining, which the paper's method and the rivals have too.
    decay: float = option(0.5, "λ: a repeat should be this many times as likely as one copy earlier.", low=0, high=1)
    variant: Literal["abs", "clip", "mse"] = option("clip", "abs is the paper's loss; clip only pushes down.")
    penalty_weight: float = option(2.0, "Weight of the DITTO loss on repeats.", low=0)
    contrast: float = option(6.0, "Weight of the loss that ranks a first repeat below the best other token.", low=0)
    contrast_lifts: bool = option(False, "The contrast raises that token too, and does not only lower the repeat.")
    relapse: float = option(2.0, "Weight of its stronger form, for a repeat of a repeat.", low=0)
    combine: bool = option(True, "Learn the data in the penalty updates too, by summing the losses.")
    normalize: Literal["tokens", "repeats"] = option(
        "tokens", "Average the penalty over all tokens of its rows, so that it fades with the loops, or over repeats."
    )

    pseudo_share: float = option(0.15, "The share of examples that become pseudo-repetitive rows.", low=0, high=1)
    units: tuple[Literal["sentence", "phrase", "word", "line"], ...] = option(
        ("sentence", "phrase", "word", "line"), "What those rows repeat."
    )
    free_repeats: int = option(1, "How many repeats in those rows carry no loss.", low=0)
    row_length: int | None = option(48, "Tokens in those rows after any prompt. null: as long as the example.", low=2)

    mined_share: float = option(1.0, "The share of short rows mined from the model's own greedy text.", low=0)
    mine_every: int = option(16, "Penalty updates between renewals of those rows.", low=1)
    mined_prefix: tuple[int, ...] = option((8, 16, 32, 48), "Prompt lengths; each renewal draws one.", low=1)
    mined_tokens: int = option(96, "Tokens generated for each of those rows.", low=2)
    ngram: int = option(3, "A mined token is a repeat if it completes an earlier n-gram of this size.", low=2)
    near_repeats: bool = option(True, "Also count repeats in which a number or one token has changed.")
    steer: float = option(0.6, "How often mining steps around a repeat, to find the start of another.", low=0, high=1)
    lapse: float = option(0.0, "At each token, the chance that mining follows repeats for a while.", low=0, high=1)

    copy_share: float = option(0.5, "The share of copy rows: made-up texts in which repeating is right.", low=0)
    copy_weight: float = option(3.0, "Weight of the cross-entropy on their repeats.", low=0)
    copy_length: int = option(128, "The most tokens in a copy row.", low=8)
    copy_tasks: float = option(0.0, "The share of copy rows that are tasks in their training forms.", low=0, high=1)
    whole_tasks: bool = option(False, "Learn every token of those tasks' answers, and not only their repeats.")
    calibration: float = option(
        0.0, "With learn_data, weight of the loss on whether the data's next token repeats a bigram.", low=0
    )

    anchor: float = option(1.5, "Weight of the KL from the reference model, on pseudo, mined and copy rows.", low=0)
    aversion: float = option(
        4.5, "On pseudo and mined rows, the reference's logit of a token written c times loses this times √c.", low=0
    )
    aversion_tokens: int | None = option(None, "Count c in only so many of the latest tokens. null: in all.", low=1)
    end_aversion: float = option(0.0, "What its logit of the end token loses there, so that texts run longer.", low=0)
    overuse_aversion: float = option(
        0.0, "A token that mined text has r times as often as the data also loses this times ln r.", low=0
    )
    regret: float = option(0.0, "Weight of the loss on a first choice that this averse reference ranks low.", low=0)

    method: Literal["ditto", "ul_token", "ul_token_seq", "scalegrad", "ftpo"] = option(
        "ditto", "The loss: ours or a rival's."
    )
    ul_alpha: float = option(1.0, "Weight of token-level unlikelihood.", low=0)
    scalegrad_gamma: float = option(0.2, "ScaleGrad's γ.", low=1e-6, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if unread := self.changed(self._unread_settings):
            raise DittoError(
                f"{unread[0]} would have no effect in this recipe. The settings from answer_tokens to task_weight are "
                "for the default's long mining, and those from decay on for short mining. Use one kind."
            )
        if not self.units or not self.mined_prefix:
            raise DittoError("units and mined_prefix need an entry each. To switch rows off, set their share to 0.")
        if not self.learn_data and not self.data_weight:
            raise DittoError("With learn_data off, nothing else holds the model in place. Set data_weight above 0.")
        if self.penalises and not (self.pseudo_share or self.mined_share):
            raise DittoError("pseudo_share and mined_share are both 0, so nothing is penalised. For MLE, set mix=0.")

    @classmethod
    def paper(cls, **changes: Any) -> "DittoConfig":
        """Xu et al. 2022: full rows of one repeated sentence in every other update, and nothing else."""
        return cls.preset("paper", **changes)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "DittoConfig":
        """default, prose, v0.1, paper, mle, ul_token, ul_token_seq, scalegrad or ftpo. Only the default changes."""
        presets = {"default": {}, **PRESETS}
        if name not in presets:
            raise DittoError(f"Unknown preset {name!r}. {suggest(name, presets)}")
        return cls(**presets[name] | changes)

    def without_data(self) -> "DittoConfig":
        """A model's own samples can teach it only their noise, so a recipe with an anchor is held to the original."""
        if not (self.penalises and self.anchor):
            return self
        if self.mines_long_answers:
            return replace(self, learn_data=False)
        # No data wins perplexity back, so weight moves from what touches all text to what touches only loops.
        held = replace(self, learn_data=False, data_weight=6.0, aversion=3.5, relapse=7.0)
        # Nor does any pull against the anchor, which cures more than the regret, or teach how long a text runs.
        return replace(held, anchor=1.5, regret=0.0, copy_weight=4.0, end_aversion=7.0) if self.regret else held

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that are not at their default."""
        return [name for name in names if getattr(self, name) != getattr(DittoConfig, name)]

    @property
    def mines_long_answers(self) -> bool:
        """A program that tunes v0.1's recipe gets that recipe, in which its settings mean what they always did."""
        is_long = self.mining == "long" or (self.mining == "auto" and not self.changed(SHORT_SETTINGS))
        return is_long or self.method == "ftpo"

    @property
    def _unread_settings(self) -> list[str]:
        if self.method == "ftpo":
            return [name for name in (*LONG_SETTINGS, *SHORT_SETTINGS) if name not in PRESETS["ftpo"]]
        return SHORT_SETTINGS if self.mines_long_answers else LONG_SETTINGS

    @property
    def penalises(self) -> bool:
        """Whether any update trains on rows of ditto's own. The token-level rivals have none."""
        return self.mix > 0 and self.method in ("ditto", "ul_token_seq", "ftpo")

    @property
    def needs_original(self) -> bool:
        """Whether the recipe keeps a reference model."""
        from ditto.recipe.build import build_recipe  # imports torch, and this module
        from ditto.recipe.stream import needs_reference

        return needs_reference(build_recipe(self))

    def penalty_updates(self, steps: int) -> int:
        """How many of the first `steps` updates penalise. They are spread evenly."""
        return int(steps * Fraction(self.mix).limit_denominator(10_000)) if self.penalises else 0


_NAMES = [spec.name for spec in fields(DittoConfig)]
LONG_SETTINGS = _NAMES[_NAMES.index("answer_tokens") : _NAMES.index("decay")]
SHORT_SETTINGS = _NAMES[_NAMES.index("decay") :]
