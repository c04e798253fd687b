"""A file's SHA-256. `hashlib.file_digest` needs Python 3.11."""

import hashlib
from pathlib import Path

_CHUNK_BYTES = 2**20


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
