"""All the settings of a run, and their YAML form."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from transformers import TrainingArguments

from ditto.analysis.neuron_study import NeuronConfig
from ditto.data.corpus import DataConfig
from ditto.data.files import read_lines
from ditto.errors import DittoError
from ditto.metrics.evaluation_config import EvaluationConfig
from ditto.models.decoding import Strategy
from ditto.models.loading import LoadOptions
from ditto.options import Options, check_keys, option
from ditto.storage import FORMAT_VERSION, Json, check_version, plain
from ditto.training.config import DittoConfig

_MOST_CONFIG_CHARACTERS = 100_000
# Written into a run's folder as a record; the command line names them.
_RECORDED_KEYS = ("version", "job")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    lora: bool = option(False, "Train a LoRA adapter, which needs the peft extra.")
    lora_rank: int = option(16, "The adapter's rank.", low=1)
    merge: bool = option(False, "Merge the adapter into the saved model, and keep it in adapter/ too.")
    freeze_embeddings: bool = option(True, "Leave the embeddings and the output head as they are.")
    dropout: bool = option(False, "Keep the model's dropout, whose noise the anchor would have to fight.")
    checks: int = option(2, "Validations during training; the best harmless one is kept. 0 keeps the last.", low=0)
    validation_prompts: int = option(24, "Prompts in each of those validations.", low=1)
    neurons: bool = option(False, "Follow the repetition neurons through training.")
    mle_steps: int = option(0, "In the recipes, the updates of the MLE stage that comes first.", low=0)
    decodings: tuple[Strategy, ...] = option(("greedy",), "In the recipes, the decodings to evaluate.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge and not self.lora:
            raise DittoError("--merge merges an adapter, so it needs --lora.")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """`training` holds arguments of `TrainingArguments`; those left out get the defaults of `ditto.jobs.arguments`."""

    ditto: DittoConfig = field(default_factory=DittoConfig)
    training: Json = field(default_factory=dict)
    data: DataConfig = field(default_factory=DataConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    neurons: NeuronConfig = field(default_factory=NeuronConfig)
    loading: LoadOptions = field(default_factory=LoadOptions)
    run: RunOptions = field(default_factory=RunOptions)

    @classmethod
    def read(
        cls, path: str | Path | None, overrides: Mapping[str, Json] | None = None, has_data: bool = True
    ) -> "RunConfig":
        """The file's settings, if there is one, and over them `overrides`, by section."""
        given = _read_yaml(Path(path)) if path else {}
        check_version(given.get("version", FORMAT_VERSION), str(path))
        given = {key: value for key, value in given.items() if key not in _RECORDED_KEYS}
        check_keys(given, cls, str(path))
        sections: Json = {}
        for name, settings_class in SECTIONS.items():
            if not isinstance(section := given.get(name) or {}, dict):
                raise DittoError(f"{path}: {name} must hold `key: value` lines, not {section!r}.")
            values = {**section, **(overrides or {}).get(name, {})}
            preset = values.pop("preset", "default") if settings_class is DittoConfig else None
            check_keys(values, settings_class, f"the section {name}")
            if settings_class is DittoConfig:
                recipe = DittoConfig.preset(str(preset))
                sections[name] = replace(recipe if has_data else recipe.without_data(), **values)
            else:
                sections[name] = values if settings_class is TrainingArguments else settings_class(**values)
        return cls(**sections)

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


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a number and `no` as a word, as YAML 1.2 does, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.MarkedYAMLError(problem=f"the key {twice[0]!r} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


_BOOL, _FLOAT = "tag:yaml.org,2002:bool", "tag:yaml.org,2002:float"
_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in resolvers if entry[0] != _BOOL]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_BOOL, re.compile(r"^(true|false)$", re.IGNORECASE), list("tTfF"))
_Loader.add_implicit_resolver(_FLOAT, re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789"))


def _read_yaml(path: Path) -> Json:
    text = "".join(read_lines(path, None))
    if len(text) > _MOST_CONFIG_CHARACTERS:
        raise DittoError(f"{path} is over the limit of {_MOST_CONFIG_CHARACTERS:,} characters for a config.")
    try:
        content = yaml.load(text, _Loader) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise DittoError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise DittoError(f"{path} must hold sections such as `training:` and `ditto:`.")
    return content
