import pytest
from hypothesis import settings

import sdrx.data.distribution
import sdrx.engine.run
import sdrx.plugin.problem

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    """An active client of a real cluster with two worker processes."""
    from distributed import Client

    with Client(_cluster) as client:
        yield client


@pytest.fixture
def out_of_core(monkeypatch):
    """Treat small data as large: nothing is cached, and y is not gathered."""
    monkeypatch.setattr(sdrx.plugin.problem, "CACHE_VALUES", 0)
    monkeypatch.setattr(sdrx.engine.run, "KEPT_BYTES", 0)
    monkeypatch.setattr(sdrx.data.distribution, "GATHER_LIMIT", 200)
    monkeypatch.setattr(sdrx.data.distribution, "BOUNDARIES", 40)
