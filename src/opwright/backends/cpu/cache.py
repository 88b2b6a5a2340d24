"""Compiled variants on disk. The cache is disposable: whatever goes wrong with it is a miss."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    if chosen := os.environ.get("OPWRIGHT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 (Path raises for an unknown user)
    from platformdirs import user_cache_path

    return user_cache_path("opwright")


def _seal(key: str, code: bytes) -> bytes:
    # The key is part of it, so that a whole file under another's name is refused too.
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        content = (directory() / key).read_bytes()
    except OSError:
        return None
    seal, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return code if seal == _seal(key, code) else None


def write(key: str, code: bytes) -> None:
    folder = directory()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            draft = Path(staging, key)
            draft.write_bytes(_seal(key, code) + code)
            draft.replace(folder / key)
