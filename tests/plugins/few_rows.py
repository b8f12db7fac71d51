"""Makes small data take the route of large data."""


def keep_few_rows(monkeypatch, rows, sample=None):
    """Search at most `rows`, and refine on a `sample` that is as large unless it is given."""
    monkeypatch.setattr("sdrx_plugins.forward.large.SEARCH_ROWS", rows)
    monkeypatch.setattr("sdrx.plugin.finishing.finishing_rows", lambda *_: sample or rows)
