"""Compiled variants on disk. The cache is disposable: whatever goes wrong with it is a miss."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 << 20

_DIGEST_SIZE = hashlib.sha256().digest_size
# The user may have chosen a folder that holds other files too.
_OWN_NAME = re.compile(r"\w+(\.\w+)+-[0-9a-f]{32}(\.[0-9a-f]{16})?")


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
    draft = folder / f"{key}.{os.urandom(8).hex()}"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Keys are hashes, so one write in 256 pays for listing the folder.
        if key.endswith("00"):
            _prune(folder)
        try:
            draft.write_bytes(_seal(key, code) + code)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    """Keep the entries that were used last. Each upgrade leaves some behind, and a killed process may leave a draft."""
    found = []
    for path in folder.iterdir():
        if _OWN_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
