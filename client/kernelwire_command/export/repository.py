"""A model's files, in a folder or on the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

import kernelwire as kw
from kernelwire_command.export.source import first_line

# Configurations and tokenizers. No code is downloaded.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tiktoken"]
_WEIGHTS = ["model.safetensors", "pytorch_model.bin"]


class Repository:
    def __init__(self, model: Path | str, bar: Any = None) -> None:
        """A `str` is a name on the hub. `bar` is the tqdm class for downloads of weights."""
        self._name, self._bar = "", bar
        if isinstance(model, Path):
            self.folder = model
            return
        self._name = model.strip().removeprefix(huggingface_hub.constants.ENDPOINT).strip("/")
        try:
            self.folder = Path(
                huggingface_hub.snapshot_download(self._name, allow_patterns=_SMALL_FILES)
            )
        except (OSError, errors.HFValidationError) as error:
            raise self._explained(error) from None

    def __str__(self) -> str:
        return self._name or str(self.folder)

    def read(self, *path: str) -> Any:
        """A JSON file, or {} if there is none."""
        if not (file := self.folder.joinpath(*path)).exists():
            return {}
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise kw.DataLoss(f"{file} is damaged: {error}") from None

    def require_whole(self) -> None:
        """With no network the folder is what others have cached, and may lack some files."""
        try:
            if self._name:
                huggingface_hub.model_info(self._name)
        except Exception as error:  # Each release has its own HTTP library.
            raise self._explained(error) from None

    def fetch_weights(self, part: str) -> None:
        """Downloads those of that subfolder, as safetensors if it has them."""
        if not self._name:
            return
        failures = []
        for name in _WEIGHTS:
            shards = self.read(part, f"{name}.index.json").get("weight_map", {}).values()
            try:
                for file in sorted(set(shards)) or [name]:
                    huggingface_hub.hf_hub_download(
                        self._name,
                        file,
                        subfolder=part,
                        revision=self.folder.name,
                        tqdm_class=self._bar,
                    )
                return
            except errors.EntryNotFoundError as error:
                failures.append(error)
            except OSError as error:
                raise self._explained(error) from None
        if _status(failures[0]) == 404:
            raise kw.NotFound(f"{self} has no PyTorch weights ({' or '.join(_WEIGHTS)})")
        raise self._explained(failures[0])

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, errors.GatedRepoError):
            return kw.PermissionDenied(
                f"{self} is gated; accept its terms on Hugging Face, and run: hf auth login"
            )
        if isinstance(error, errors.HFValidationError) or _status(error) in (401, 403, 404):
            return kw.NotFound(
                f"{self} is no file or folder, and Hugging Face shows no such model; a name there "
                "is OWNER/MODEL, and a private one needs: hf auth login"
            )
        if getattr(error, "errno", None):  # Such as a full disk.
            return error
        return kw.Unavailable(
            f"{self} is no file or folder, and Hugging Face can't be reached: "
            f"{first_line(error.__cause__ or error)}"
        )


def _status(error: BaseException) -> int | None:
    """Of the hub's reply, which its client may have wrapped in another error."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)
