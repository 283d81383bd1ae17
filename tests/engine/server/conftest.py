import tempfile

import pytest

from foreword import Client
from tools.support.server import ENVIRONMENT, Server


@pytest.fixture
def serve(tmp_path, stack):
    """Starts a server, which needs no workers unless `--experts` is given, and a client of it."""

    def serve(*flags, state="state", **options):
        flags = "--experts", "kn,cache", "--device", "cpu", *map(str, flags)
        server = stack.enter_context(Server(tmp_path / state, *flags))
        options = {"timeout": 60} | options
        return server, stack.enter_context(Client(server.endpoints["bind"], **options))

    return serve


@pytest.fixture
def own_default(monkeypatch):
    """Moves the default endpoint to a new folder, and returns the environment for commands."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield ENVIRONMENT | {"TMPDIR": folder}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that do not mind what else it has learnt."""
    flags = "--experts", "kn,cache", "--text", "tcp://127.0.0.1:*"
    with Server(tmp_path_factory.mktemp("shared"), *flags) as server:
        yield server
        assert server.process.poll() is None
        assert "Traceback" not in server.notices()
