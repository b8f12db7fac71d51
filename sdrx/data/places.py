"""Paths and URLs, and putting a finished file or folder in the place of an old one."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdrx.errors import InputError

# What file browsers leave in the folders that they show.
_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True, kw_only=True)
class Place:
    """A file or folder, on this machine or at a URL."""

    #: As the user gave it.
    name: str
    #: An fsspec file system, and the path within it.
    system: Any
    path: str

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Place:
        import fsspec

        name = os.fspath(given) if isinstance(given, Path) else str(given)
        if "://" not in name:
            path = os.path.realpath(os.path.expanduser(given))
            return cls(name=name, system=fsspec.filesystem("file"), path=path)
        try:
            system, path = fsspec.url_to_fs(name)
        except ValueError as error:
            raise InputError(f"Cannot reach {name}: {error}.") from error
        return cls(name=name, system=system, path=path)

    def __str__(self) -> str:
        return self.name

    @property
    def local(self) -> bool:
        return "file" in self.system.protocol

    @property
    def address(self) -> str:
        """What another library can open."""
        return self.path if self.local else self.name

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    def exists(self) -> bool:
        return bool(self.system.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.system.info(self.path)["type"] == "directory")

    def members(self) -> set[str]:
        """The names in a folder."""
        names = (Path(item).name for item in self.system.ls(self.path, detail=False))
        return {name for name in names if not name.startswith(_LITTER)}

    def check_replaceable(self, is_ours: Callable[[Place], bool]) -> None:
        """Refuse to save here, unless there is nothing to lose but an earlier output."""
        if self.local and not (parent := Path(self.path).parent).is_dir():
            raise InputError(f"Cannot save to {self}: the folder {parent} does not exist.")
        if not self.exists():
            return
        used = self.members() if self.is_folder() else self.system.size(self.path)
        if used and not is_ours(self):
            raise InputError(
                f"{self} holds something other than an earlier output of this kind from sdrx, so "
                "it was left alone. Choose another name, or remove it."
            )
        # Moving a file into place ignores the old one's mode, and so does the superuser.
        if self.local and not (
            os.access(self.path, os.W_OK) and os.stat(self.path).st_mode & 0o222
        ):
            raise InputError(
                f"{self} is read-only, so it was left alone. Choose another name, or make it "
                "writable."
            )

    @contextmanager
    def replaced(self) -> Iterator[Path]:
        """A new local path to write to, which then takes this place. After a failure, none does."""
        beside = Path(self.path).parent if self.local else None
        with _naming(self):
            scratch = Path(tempfile.mkdtemp(prefix=".sdrx-", dir=beside))
        try:
            with _naming(self, scratch):
                yield (fresh := scratch / "new")
                if self.local:
                    _move(fresh, Path(self.path))
                else:
                    self._upload(fresh)
        finally:
            # After an interrupt, Zarr's own threads finish the chunks that they were writing.
            for _ in range(50):
                shutil.rmtree(scratch, ignore_errors=True)
                if not scratch.exists():
                    break
                time.sleep(0.2)

    def _upload(self, fresh: Path) -> None:
        staged = f"{self.path}.sdrx-{uuid.uuid4().hex}"
        try:
            self.system.put(str(fresh), staged, recursive=True)
        except BaseException:
            if self.system.exists(staged):
                self.system.rm(staged, recursive=True)
            raise
        if self.exists():
            self.system.rm(self.path, recursive=True)
        self.system.mv(staged, self.path, recursive=True)


@contextmanager
def _naming(place: Place, scratch: Path | None = None) -> Iterator[None]:
    """Word a failure to write with the destination's name and the system's own cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # HDF5 reports every failure alike. A plain write tells whether the disk is the cause.
        cause = error if scratch is None else _failure_to_extend(scratch / "new")
        if not isinstance(cause, OSError):
            raise
        raise OSError(cause.errno, f"Cannot save to {place}: {cause.strerror}") from error


def _failure_to_extend(path: Path) -> OSError | None:
    try:
        with (path / "probe" if path.is_dir() else path).open("ab") as file:
            file.write(os.urandom(2**20))
    except OSError as error:
        return error
    return None


def _move(fresh: Path, target: Path) -> None:
    """Move a finished file or folder into place. If that fails, what was there stays."""
    if target.exists() and target.is_dir() == fresh.is_dir():
        shutil.copymode(target, fresh)
    if not (target.is_dir() or (fresh.is_dir() and target.exists())):
        os.replace(fresh, target)
        return
    aside = Path(tempfile.mkdtemp(prefix=f".{target.name}-old-", dir=target.parent))
    try:
        os.replace(target, aside / target.name)
        os.replace(fresh, target)
    finally:
        if not target.exists():
            os.replace(aside / target.name, target)
        shutil.rmtree(aside)
