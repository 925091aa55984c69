"""All the settings of a run."""

from dataclasses import asdict, dataclass, field
from typing import Any

from transformers import TrainingArguments

from ditto.data.corpus import DataConfig
from ditto.errors import DittoError
from ditto.evaluation.config import EvaluationConfig
from ditto.generation.decoding import Strategy
from ditto.models.loading import LoadOptions
from ditto.neurons.study import NeuronConfig
from ditto.options import Options, option
from ditto.recipe.config import DittoConfig
from ditto.storage import Json, plain


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """What the commands do around the trainer."""

    lora: bool = option(False, "Train a LoRA adapter, which needs the peft extra.")
    lora_rank: int = option(16, "The adapter's rank.", low=1)
    lora_layers: int | None = option(None, "Adapt only this many top layers, which is faster. null: all.", low=1)
    aim: bool | None = option(
        None, "Let the new adapter act only in loops, through neurons that detect them. null: wherever it only cures."
    )
    widen: bool = option(False, "Add new neurons for that and erase none. The merged model is a little wider.")
    exit_caution: float = option(0.0, "In aiming, the cost of an exit after a sentence or line that is new.", low=0)
    merge: bool = option(False, "Merge the adapter into the saved model, and keep it in adapter/ too.")
    freeze_embeddings: bool = option(True, "Leave the embeddings and the output head as they are.")
    dropout: bool = option(False, "Keep the model's dropout, whose noise the anchor would have to fight.")
    max_minutes: float | None = option(None, "End training after this long, wherever its schedule is by then.", low=0)
    checks: int = option(2, "Validations during training; the best harmless one is kept. 0 keeps the last.", low=0)
    validation_prompts: int = option(24, "Prompts in each of those validations.", low=1)
    validation_tasks: int = option(42, "The most built-in tasks in each of them.", low=0)
    endpoint: str | None = option(None, "A server with the same model, which writes the first round of mined answers.")
    endpoint_model: str | None = option(None, "The model's name there, if the server has several.")
    whole_row_perplexity: bool = option(
        False, "Measure plain text's perplexity on rows of max_length, and per word too."
    )
    neurons: bool = option(False, "Follow the repetition neurons through training.")
    mle_steps: int = option(0, "In the recipes, the updates of the MLE stage that comes first.", low=0)
    decodings: tuple[Strategy, ...] = option(("greedy",), "In the recipes, the decodings to evaluate.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge and not self.lora:
            raise DittoError("--merge merges an adapter, so it needs --lora.")
        if self.widen and (self.aim is False or not self.merge):
            raise DittoError(
                "--widen needs an aimed adapter, and --merge since that does not fit the original model. "
                "Add --aim --merge, or --no-widen."
            )


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """`training` holds arguments of `TrainingArguments`; the other sections are settings classes."""

    ditto: DittoConfig = field(default_factory=DittoConfig)
    training: Json = field(default_factory=dict)
    data: DataConfig = field(default_factory=DataConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    neurons: NeuronConfig = field(default_factory=NeuronConfig)
    loading: LoadOptions = field(default_factory=LoadOptions)
    run: RunOptions = field(default_factory=RunOptions)

    def __post_init__(self) -> None:
        if self.loading.load_in_4bit and not self.run.lora:
            raise DittoError("Weights in 4 bits cannot be trained, so --load-in-4bit needs --lora.")

    @property
    def aims(self) -> bool:
        """The rivals in a comparison get a plain adapter."""
        return bool(self.run.aim) and self.ditto.mines_long_answers and self.ditto.method == "ditto"

    def as_json(self) -> Json:
        """Plain lists and dicts, with no secrets."""
        content = asdict(self)
        content["training"].pop("hub_token", None)
        return plain(content)


SECTIONS: dict[str, Any] = {
    "ditto": DittoConfig,
    "training": TrainingArguments,
    "data": DataConfig,
    "evaluation": EvaluationConfig,
    "neurons": NeuronConfig,
    "loading": LoadOptions,
    "run": RunOptions,
}
