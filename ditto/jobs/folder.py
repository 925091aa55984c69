"""A run's output folder. It is resumed or refused, and never overwritten."""

import json
import logging
import platform
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from ditto import __version__, ranks
from ditto.errors import DittoError
from ditto.recipe.config import DittoConfig
from ditto.recipe.released import as_released
from ditto.storage import FORMAT_VERSION, Json, check_version, plain, write_atomically

logger = logging.getLogger(__name__)

CONFIG_NAME = "config.yaml"
_LOCK_NAME = ".lock"
# These change how a run is watched and saved, and not what it computes.
_MAY_CHANGE = {
    "report_to",
    "run_name",
    "disable_tqdm",
    "log_level",
    "logging_steps",
    "save_steps",
    "save_total_limit",
    "endpoint",
}


def stored_config(folder: Path) -> Json:
    """The settings of the run in this folder. Empty if it holds none."""
    try:
        saved = yaml.safe_load((folder / CONFIG_NAME).read_text(encoding="utf-8"))
    except (OSError, ValueError, yaml.YAMLError):
        return {}
    return saved if isinstance(saved, dict) and isinstance(saved.get("job"), dict) else {}


def check_folder(folder: Path, config: Json) -> None:
    """Refuse a folder that holds anything but a run with these settings."""
    if folder.exists() and not folder.is_dir():
        raise DittoError(f"{folder} is a file. Give a folder for --out.")
    if not folder.exists() or all(entry.name in (_LOCK_NAME, f".{CONFIG_NAME}.partial") for entry in folder.iterdir()):
        return
    if not (saved := stored_config(folder)):
        raise DittoError(f"{folder} is not empty and holds no run of ditto's. Choose a new or empty folder for --out.")
    check_version(saved.pop("version", None), str(folder / CONFIG_NAME))
    if "ditto" in saved and "defaults" not in saved["job"]:
        saved["ditto"] = plain(asdict(as_released(DittoConfig.preset("v0.1", **saved["ditto"]))))
    # A later release may add settings; those that the run never had cannot differ.
    changes = [
        f"{key} was {saved[section].get(key)!r} and is {config[section].get(key)!r}"
        for section in saved.keys() & config.keys()
        for key in sorted(saved[section].keys() | (config[section].keys() if section == "training" else set()))
        if saved[section].get(key) != config[section].get(key) and key not in _MAY_CHANGE
    ]
    if changes:
        raise DittoError(f"{folder} holds a run with other settings: {'; '.join(changes[:4])}. Choose another --out.")


@contextmanager
def claimed(folder: Path, config: Json) -> Iterator[None]:
    """Record the settings, and keep other runs out until the block ends."""
    lock = FileLock(folder / _LOCK_NAME, timeout=0)
    if ranks.is_main():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            check_folder(folder, config)
            write_atomically(
                folder / CONFIG_NAME, yaml.safe_dump({"version": FORMAT_VERSION, **config}, sort_keys=False)
            )
        except Timeout:
            raise DittoError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise DittoError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    ranks.barrier()
    try:
        yield
    finally:
        lock.release()


def last_whole_checkpoint(folder: Path) -> str | None:
    """The trainer writes its state last, so one without it was cut short. Such and damaged ones are removed."""
    numbered = [path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    whole = [path for path in numbered if _is_whole(path)]
    ranks.barrier()
    if ranks.is_main():
        for path in set(numbered) - set(whole):
            logger.warning("%s is incomplete or damaged, and is passed over.", path)
            shutil.rmtree(path)
    ranks.barrier()
    return str(max(whole, key=lambda path: int(path.name.split("-")[1]))) if whole else None


@contextmanager
def appearing_whole(folder: Path) -> Iterator[Path]:
    """A place to write, which takes the name `folder` only once the block has ended well."""
    partial = folder.with_name(f".{folder.name}.partial")
    if ranks.is_main():
        shutil.rmtree(partial, ignore_errors=True)
    ranks.barrier()
    yield partial
    ranks.barrier()
    if ranks.is_main():
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    ranks.barrier()


def provenance(kind: str, model: str, seed: int, config: Json) -> Json:
    """What every result records about how it was made."""
    versions = {name: version(name) for name in ("torch", "transformers", "accelerate", "datasets")}
    versions = {"ditto": __version__, "python": platform.python_version(), **versions}
    return {"kind": kind, "model": model, "seed": seed, "versions": versions, "config": config}


def _is_whole(checkpoint: Path) -> bool:
    """Both formats of tensors record their length, so a file that is cut short shows without being read."""
    weights = list(checkpoint.glob("*.safetensors"))
    try:
        json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
        for path in weights:
            with safe_open(path, "pt"):
                pass
    except (OSError, ValueError, SafetensorError):
        return False
    # The engines that shard keep the weights in a folder of their own.
    has_weights = bool(weights) or any(path.is_dir() for path in checkpoint.iterdir())
    return has_weights and all(map(zipfile.is_zipfile, [*checkpoint.rglob("*.pt"), *checkpoint.rglob("*.pth")]))
