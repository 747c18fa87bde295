"""Object code on disk, shared by the processes of one user.

A file is named for its key, and holds a checksum of the key and the code, then the code. Whatever goes
wrong here costs only the caching.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ndflow._version import __version__
from ndflow.core.errors import warn_user

MAX_BYTES = 256 << 20
# Listing the directory costs more than a kernel does, so only one write in so many looks at its size.
TRIM_INTERVAL = 256

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.kernel(\.[0-9a-f]{16})?")
_writes = itertools.count()
_refused: set[Path] = set()

_IS_POSIX = os.name == "posix"
_READ = os.O_RDONLY | (os.O_NOFOLLOW | os.O_NONBLOCK if _IS_POSIX else getattr(os, "O_BINARY", 0))
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class _Folder(NamedTuple):
    """The directory: a descriptor that names are relative to, or on Windows the path to put before them."""

    descriptor: int | None
    prefix: str = ""


def make_key(*facts: object) -> str:
    """A key for the code that this generator makes, given everything else that it depends on."""
    return hashlib.sha256(repr((_generator_digest(), facts)).encode()).hexdigest()


def directory() -> Path:
    if chosen := os.environ.get("NDFLOW_CACHE_DIR"):
        return Path(chosen) / "kernels"
    import platformdirs

    return platformdirs.user_cache_path("ndflow") / "kernels"


def read(key: str) -> bytes | None:
    """The code stored under the key, if it is intact and nobody else could have written it."""
    with suppress(OSError), _private_directory() as folder:
        path = f"{folder.prefix}{key}.kernel"
        descriptor = os.open(path, _READ, dir_fd=folder.descriptor)
        try:
            status = os.fstat(descriptor)
            if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MAX_BYTES):
                return None
            content = os.read(descriptor, status.st_size)
            with suppress(OSError):
                os.utime(descriptor if _IS_POSIX else path)
        finally:
            os.close(descriptor)
        code = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    with suppress(OSError), _private_directory(create=True) as folder:
        if next(_writes) % TRIM_INTERVAL == 0:
            _trim(folder)
        path, base = f"{folder.prefix}{key}.kernel", folder.descriptor
        draft = f"{path}.{os.urandom(8).hex()}"
        descriptor = os.open(draft, _CREATE, 0o600, dir_fd=base)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, path, src_dir_fd=base, dst_dir_fd=base)
        except BaseException:
            os.unlink(draft, dir_fd=base)
            raise


@cache
def _generator_digest() -> str:
    digest = hashlib.sha256(__version__.encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    if not _IS_POSIX:
        return True  # a file inherits the access list of the user's profile
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextmanager
def _private_directory(create: bool = False) -> Iterator[_Folder]:
    """The directory, held open, so that the one that was checked is the one that is used."""
    path = directory()
    with ExitStack() as stack:
        try:
            if not (_IS_POSIX or path.resolve().is_relative_to(Path.home().resolve())):
                raise PermissionError("outside your profile, other users may be able to write to it")
            if create:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.mkdir(mode=0o700, exist_ok=True)
            folder = _Folder(None, f"{path}{os.sep}")
            if _IS_POSIX:
                folder = _Folder(descriptor := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
                stack.callback(os.close, descriptor)
                if not _is_private(os.fstat(descriptor)):
                    raise PermissionError("another user owns it, or can write to it")
                if create and os.fstat(descriptor).st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    raise PermissionError("you may not write to it")
        except PermissionError as error:
            _mention(path, error.strerror or str(error))
            raise
        yield folder


def _mention(path: Path, reason: str) -> None:
    if path not in _refused:
        _refused.add(path)
        # Where warnings are errors, this one would stop the compiling too.
        with suppress(RuntimeWarning):
            warn_user(
                f"ndflow keeps no kernels in {path} ({reason}), so each process compiles them again. "
                "Set NDFLOW_CACHE_DIR to a directory that only you can write to.",
                RuntimeWarning,
            )


def _trim(folder: _Folder) -> None:
    """Removes the files that were used longest ago, until the rest fit."""
    files = []
    for name in filter(_OWN_FILE.fullmatch, os.listdir(folder.prefix or folder.descriptor)):
        with suppress(OSError):
            status = os.stat(folder.prefix + name, dir_fd=folder.descriptor, follow_symlinks=False)
            files.append((status.st_mtime_ns, -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, name))
    total = 0
    for _, size, name in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            with suppress(OSError):
                os.unlink(folder.prefix + name, dir_fd=folder.descriptor)
