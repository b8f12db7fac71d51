"""The text account of a model."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdrx.model.model import Model


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def summarize(model: Model) -> Summary:
    options = ", ".join(f"{name}={value!r}" for name, value in model.options.items())
    lines = [
        f"{model.method}({options}): {model.n_components} components",
        f"Samples: {model.n_samples}   Features: {len(model.kept)}   Rank: {model.facts['rank']}",
        *model.notes,
    ]
    if model.spectrum is not None:
        lines.append("Eigenvalues: " + "  ".join(f"{value:.4g}" for value in model.spectrum[:8]))
    return Summary("\n".join(lines))
