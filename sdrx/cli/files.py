"""Finds the files that paths, globs and URLs name, and what kind they are."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from sdrx.data.places import Place
from sdrx.data.storage import ZARR_FILES
from sdrx.errors import InputError

#: A grid is anything that xarray opens.
Kind: TypeAlias = Literal["CSV", "Parquet", "grid"]

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::)")
_CSV = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_PARQUET = re.compile(r"\.(parquet|parq|pq)/?$", re.IGNORECASE)


def expand(patterns: Sequence[str]) -> list[str]:
    """The files and URLs in the order given. A glob's matches count up: day2 before day10."""
    found: list[str] = []
    for pattern in patterns:
        path = os.path.expanduser(pattern)
        if _URL.match(pattern):
            found.append(pattern)
        elif matches := [path] if os.path.exists(path) else glob.glob(path, recursive=True):
            found.extend(os.path.abspath(match) for match in sorted(matches, key=_counting))
        else:
            raise InputError(f"No file or folder matches {pattern}.")
    if len(set(found)) < len(found):
        raise InputError(f"{max(found, key=found.count)} is given twice. Name each input once.")
    return found


def _counting(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def kind_by_name(path: str) -> Kind:
    return "CSV" if _CSV.search(path) else "Parquet" if _PARQUET.search(path) else "grid"


def kind_of(paths: Sequence[str]) -> Kind:
    """The one kind of some inputs. A folder that is not a Zarr store is taken to hold Parquet."""
    kinds: dict[Kind, str] = {}
    for path in paths:
        folder = os.path.isdir(path) and not any(Path(path, name).exists() for name in ZARR_FILES)
        kinds.setdefault("Parquet" if folder else kind_by_name(path), path)
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise InputError(
            f"{first} and {second} are different kinds of file, which cannot be joined. If one "
            "holds y, give it with --y-from."
        )
    return next(iter(kinds))


def check_apart(output: str, inputs: Sequence[str]) -> None:
    """Refuse an output that is an input, lies inside one, or holds one."""
    target = Place.of(output)
    for path in inputs:
        if target.local == (not _URL.match(path) or path.startswith("file://")):
            source = Place.of(path)
            ours, theirs = (
                Path(os.path.realpath(p.path) if p.local else p.path) for p in (target, source)
            )
            linked = target.local and ours.exists() and theirs.exists() and ours.samefile(theirs)
            if linked or ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
                raise InputError(
                    f"Writing {output} would change the input {path}, so it was left alone. Choose "
                    "another name."
                )
