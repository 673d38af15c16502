import itertools
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from barcast.service.store.database import open_database
from tests import postgres as postgresql
from tests.server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """For the tests that only add streams of their own, and leave the bundled model active.

    Each file has its own, so that no result depends on which files a worker ran before it.
    """
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def serve(tmp_path):
    """Starts servers of this test's own: `serve("--max-streams", 3, env={...})`."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(
            Server(tmp_path / f"server{next(numbers)}", *options, **more)
        )


@pytest.fixture(scope="session")
def postgres():
    if not postgresql.programs():
        pytest.skip("PostgreSQL is not installed (Debian: postgresql)")
    with postgresql.Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """An empty store, of each kind in turn."""
    location = tmp_path / "db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with closing(open_database(location)) as opened:
        yield opened
