"""Finding a pretrained model's files, and telling whether they have changed."""

import hashlib
import logging
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foreword.protocol.errors import InputError

_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.model", "merges.txt"],
    "ignore_patterns": ["*/*"],
}
"""Which files to download: no pickled weights and no code, since loading those runs code."""
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

log = logging.getLogger("foreword")


def locate(name: str, download: bool = False) -> Path:
    """Return the folder of a model. Without `download`, the network is never used."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError('a pretrained model needs an extra: pip install "foreword[pretrained]"')
    if os.path.isdir(name):
        folder = Path(name)
    elif not _HUB_NAME.fullmatch(name):
        raise InputError(f"{name}: is neither a folder nor the name of a model on Hugging Face")
    else:
        folder = _cached(name) or _downloaded(name, download)
    if not _is_whole(folder):
        raise InputError(f"{name}: needs a config.json, and weights in .safetensors files")
    return folder


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _cached(name: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name, **_FILES, local_files_only=True))
    except (OSError, ValueError):
        return None
    return folder if _is_whole(folder) else None


def _downloaded(name: str, allowed: bool) -> Path:
    from huggingface_hub import snapshot_download

    if not allowed:
        raise InputError(
            f"{name}: is not on this machine: download it with --pretrained {name}, "
            "or go on without it with --drop-experts pretrained"
        )
    log.info(f"downloading {name} from Hugging Face")
    try:
        return Path(snapshot_download(name, **_FILES))
    except Exception as error:  # Its errors have no common base, and some span many lines.
        cause = next(iter(str(error).splitlines()), "") or type(error).__name__
        raise InputError(f"{name}: is no folder, and cannot be downloaded: {cause}") from error


def digest(folder: Path) -> str:
    """Return the SHA-256 of a model's weights."""
    whole = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
