import shutil
from contextlib import ExitStack

import pytest

from foreword import Predictor
from tests.wire import run
from tools.support.server import Server

TEXT = (
    "We met Alice in Paris on Monday. She will see you later, I think.\n"
    "They thanked the well-paid pilot. See you later! <unk> costs 90210 pounds.\n"
) * 30


@pytest.fixture(scope="session")
def english(tmp_path_factory):
    """A state with the starter only. Give each test a profile of its own."""
    Predictor.open(folder := tmp_path_factory.mktemp("english")).close()
    return folder


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A state with a model of `TEXT`, and no starter."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "texts/.private").mkdir(parents=True)
    for name, text in {
        "a.TXT": TEXT,
        "empty.md": "",
        "b.png": "quux",
        ".private/c.txt": "quux",
    }.items():
        (folder / "texts" / name).write_text(text)
    done = run(
        "build",
        folder / "texts",
        "--save",
        folder / "state",
        "--no-starter",
        "--shared",
        "--device",
        "cpu",
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return folder / "state"


@pytest.fixture(scope="session")
def server(built, tmp_path_factory):
    state = shutil.copytree(built, tmp_path_factory.mktemp("served") / "state")
    with Server(state, "--device", "cpu") as server:
        yield server


@pytest.fixture
def typist(english, request):
    with Predictor.open(english, profile=request.node.name) as predictor:
        yield predictor


@pytest.fixture(params=["open", "connect"])
def profiles(request, built):
    """Makes Predictors of one kind, for profiles that no other test has. And their folder."""
    server = request.getfixturevalue("server") if request.param == "connect" else None
    with ExitStack() as stack:

        def profile(name="one", **options):
            options["profile"] = f"../{request.node.name}/{name}"
            if server:
                return stack.enter_context(
                    Predictor.connect(server.endpoints["bind"], timeout=60, **options)
                )
            return stack.enter_context(Predictor.open(built, **options))

        profile.folder = server.state if server else built
        yield profile
