"""The settings that a user gave, in a YAML file and as flags, before any default is filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ditto.errors import DittoError
from ditto.io.files import read_lines
from ditto.jobs.run_config import SECTIONS, RunConfig
from ditto.options import check_keys
from ditto.storage import FORMAT_VERSION, Json, check_version

_MOST_CONFIG_CHARACTERS = 100_000


@dataclass(frozen=True)
class Given:
    """Values by section, with keys that are known to exist.

    Attributes:
        preset: the recipe that the section `ditto` changes.
        job: of a config.yaml from a run's folder, its record of that run.
    """

    sections: dict[str, Json]
    preset: str = "default"
    job: Json | None = None

    @classmethod
    def read(cls, path: str | Path | None, flags: Mapping[str, Json] | None = None) -> "Given":
        """The file's settings, if there is a file, and over them `flags`, by section."""
        content = _read_yaml(Path(path)) if path else {}
        check_version(content.pop("version", FORMAT_VERSION), str(path))
        job = content.pop("job", None)
        check_keys(content, RunConfig, str(path))
        sections = {}
        for name in SECTIONS:
            if not isinstance(section := content.get(name) or {}, dict):
                raise DittoError(f"{path}: {name} must hold `key: value` lines, not {section!r}.")
            sections[name] = {**section, **(flags or {}).get(name, {})}
        preset = str(sections["ditto"].pop("preset", "default"))
        for name, settings_class in SECTIONS.items():
            check_keys(sections[name], settings_class, f"the section {name}")
        return cls(sections, preset, job if isinstance(job, dict) else None)

    def with_run(self, **settings: Any) -> "Given":
        return replace(self, sections={**self.sections, "run": {**self.sections["run"], **settings}})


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
