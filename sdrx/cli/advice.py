"""Rewords the library's messages, whose advice is in Python, for the command line."""

from __future__ import annotations

import re

# Advice that has no argument of the same name.
_PHRASES = {
    r"make it the index or leave it out": "name it with --index. If it holds categories, name it "
    "with --categorical",
    r", as with pd\.to_numeric": " in the file",
    r"make it a pandas categorical": "name it with --categorical",
    r"Drop it, or make it a coordinate with set_coords": "Leave it out with --drop",
    r"Drop that variable from x": "Leave that variable out with --drop",
    r"(Convert it|strings alone), or leave it out": r"\1, or leave it out with --drop",
    r"(?<=has no values\. )Leave it out": "Leave it out with --drop",
    r"Leave out any variable": "Use --drop for any variable",
    r", as with assign_coords": " in the files",
    r"Pass y\.(?!\w)|Pass x and y\.": "Name it with -y.",
    r"Pass x and y,": "Give the data,",
    r"or use predict\.": "or use --result prediction.",
    r", or use sdrx\.select_dimension with one of: [\w, ]*": ", or compare some with sdrx cv",
    r"drop the coordinate": "leave the coordinate out with --drop",
    r"predict_proba": "--result probability",
    r"\bcross_validate\b": "sdrx cv",
    r"leave out predictions= and": "leave out -o and",
    r"Dask's setting 'sdrx\.memory-limit'": "the variable DASK_SDRX__MEMORY_LIMIT",
    r"in sdrx\.moments\(methods=\.\.\.\)": "when gathering them, or give the data instead",
}
_WORDS = (
    "align|blocks|by|classes|dim|edges|folds|gap|given|link|metric|missing|repeats|ridge|slices|"
    "select|standardize|steps|variant"
)
# These read as names of options even without an equals sign.
_NAMES = (
    "n_components|max_rank|sample_weight|feature_weight|response_weight|y_steps|y_basis|max_steps"
)
_SETTING = rf"""({_WORDS}|{_NAMES})=("\w+"|'\w+'|[\w.]*\w|)"""
# Text in single quotes, a list of known names and a part of a path are not advice.
_OPTION = re.compile(rf"(?<!\w)'[^']*'|Known: .*|(?<![\w./(-])(?:{_SETTING}|({_NAMES})\b(?!\.\w))")


def reworded(message: str) -> str:
    """The message with `--max-rank 3` for `max_rank=3`, and so on."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return _OPTION.sub(_as_flag, message)


def _as_flag(found: re.Match[str]) -> str:
    if not (name := found[1] or found[3]):
        return found[0]
    flag, value = name.replace("_", "-"), (found[2] or "").strip("\"'")
    return {"True": f"--{flag}", "False": f"--no-{flag}"}.get(value, f"--{flag} {value}".rstrip())
