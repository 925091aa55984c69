"""Uploading a finished model to the hub. The trainer would upload its checkpoints' folder, with a pickle in it."""

from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import HfApi, get_token

from ditto.errors import DittoError
from ditto.storage import Json


@dataclass(frozen=True)
class Destination:
    """With no `repository`, a model goes to one that is named as its folder."""

    repository: str | None
    private: bool | None
    revision: str | None
    token: str | None = field(repr=False)

    @classmethod
    def of(cls, training: Json) -> "Destination | None":
        """From the training arguments. None unless they have `push_to_hub`."""
        if not training.get("push_to_hub"):
            return None
        if not (training.get("hub_token") or get_token()):
            raise DittoError("--push_to_hub needs a login. Run `hf auth login`, or set HF_TOKEN.")
        return cls(*(training.get(f"hub_{name}") for name in ("model_id", "private_repo", "revision", "token")))

    def upload(self, folder: Path) -> None:
        api = HfApi(token=self.token)
        try:
            created = api.create_repo(self.repository or folder.name, private=self.private, exist_ok=True)
            api.upload_folder(repo_id=created.repo_id, folder_path=folder, revision=self.revision)
        except Exception as error:  # the hub's client raises many unrelated types
            raise DittoError(
                f"The model is in {folder}, but its upload failed: {error} The same command tries again."
            ) from error
