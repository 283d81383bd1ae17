"""Interrupts, forks, full memory, full disks and odd installs."""

import copy
import multiprocessing
import os
import signal
import subprocess
import sys
from itertools import cycle

import pytest

from foreword import ForewordError, Model
from foreword.engine.cli import main
from foreword.engine.core import engine
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.engine.storage.directory import read_state
from foreword.engine.storage.files import replacing
from foreword.protocol.errors import StorageError
from foreword.workers import compiling
from tests.wire import run, run_json
from tools.support.server import ENVIRONMENT

LINES = [f"w{i % 97} w{i % 89} w{i}" for i in range(6000)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("the cat sat\n")
    return tmp_path


def test_ctrl_c_waits_until_the_experts_agree_again(monkeypatch):
    model, submit = Model(experts=["kn", "cache"]), engine.Engine._send

    def interrupted(*args):  # The vocabulary has grown, and no expert has heard of it yet.
        signal.raise_signal(signal.SIGINT)
        submit(*args)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(engine.Engine, "_send", interrupted)
        model.learn(cycle(LINES))
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    model.learn("one more")
    assert sum(model.distribution("w1").values()) == pytest.approx(1)
    model.save("state")
    assert Model("state").score("w1 w1 new") == model.score("w1 w1 new")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_a_copy_go_on_as_the_model_does():
    model, context = Model(experts=["kn"]), multiprocessing.get_context("fork")
    model.learn(LINES)
    twin, (ours, theirs) = copy.deepcopy(model), context.Pipe()

    def go_on(each):
        each.learn(LINES[::-1])
        return each.score("w1 w2 w3")

    child = context.Process(target=lambda: theirs.send(go_on(model)), daemon=True)
    child.start()
    assert ours.poll(60)
    assert ours.recv() == go_on(model) == go_on(twin)
    child.join()


def out_of_memory(*_):
    raise MemoryError


def test_a_model_that_ran_out_of_memory_does_not_overwrite_its_state(monkeypatch):
    (model := Model(experts=["kn"])).learn("a b")
    model.save("state")
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="out of memory"):  # noqa: PT012
        patch.setattr(KneserNey, "_make_room", out_of_memory)
        model.learn("c d")
    with pytest.raises(ForewordError, match="ran out of memory earlier"):
        model.save("state")
    assert "b" in Model("state")


def test_a_command_that_runs_out_of_memory_says_so(monkeypatch, capfd, folder):
    command = ["replay", "a.txt", "--experts", "kn", "--json", "--save", "state"]
    assert main(command) == 0
    monkeypatch.setattr(KneserNey, "_make_room", out_of_memory)
    assert main([*command, "--load", "state"]) == 1
    assert capfd.readouterr().err.startswith("foreword: out of memory")
    assert read_state(folder / "state").tree["totals"]["tokens"] == 4


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    (folder / "link").symlink_to("a.txt")
    with pytest.raises(StorageError, match="No space"), replacing(folder / "link") as file:  # noqa: PT012
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert (folder / "a.txt").read_text() == "the cat sat\n"
    with replacing(folder / "link") as file:
        file.write(b"whole")
    assert ((folder / "a.txt").read_text(), (folder / "link").is_symlink()) == ("whole", True)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "command",
    [
        "export state --arpa old.png",
        "export state --vectors old.png",
        "replay --experts kn big.txt --scores old.png",
        "replay --experts kn a.txt --plot old.png",
    ],
)
def test_an_output_that_does_not_fit_leaves_the_older_file(folder, command):
    resource = pytest.importorskip("resource")
    (folder / "big.txt").write_text("\n".join(LINES[:300]))
    (folder / "old.png").write_text("older")
    if "export" in command:
        (model := Model(preset="fast")).learn(LINES[:300])
        model.save("state")
        model.export_arpa("whole.arpa")
    run_json("replay", "--experts", "kn", "a.txt")  # So that no kernel has to be stored.
    limit = resource.RLIMIT_FSIZE, (10_000, 10_000)
    done = run(*command.split(), preexec_fn=lambda: resource.setrlimit(*limit))
    assert (done.returncode, b"old.png: cannot be written" in done.stderr) == (1, True)
    assert [each.read_text() for each in folder.glob("old*")] == ["older"]


def test_the_first_run_says_that_it_compiles_and_the_next_does_not(folder):
    environment = ENVIRONMENT | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    command = "replay", "--experts", "kn", "--vocab", "a.txt", "a.txt"
    first, second = (run(*command, env=environment).stderr for _ in range(2))
    assert (first.count(b"compiling the kernels"), second) == (1, b"")


def test_kernels_go_to_a_private_folder_if_there_is_no_other(folder):
    program = """if True:
        import numba.core.caching as caching
        def refuse(_): raise PermissionError
        for name in dir(caching):
            if name.endswith(("InTreeCacheLocator", "UserWideCacheLocator")):
                getattr(caching, name).ensure_cache_path = refuse
        from foreword.engine.experts import ngram_table
        from foreword.workers.compiling import CACHE
        print(CACHE and ngram_table.read.stats.cache_path)
    """
    options = {"env": ENVIRONMENT | {"TMPDIR": str(folder)}, "text": True}
    options["env"].pop("NUMBA_CACHE_DIR", None)
    private = folder / f"foreword-kernels-{os.getuid()}"
    assert subprocess.check_output([sys.executable, "-c", program], **options).startswith(
        str(private)
    )
    private.chmod(0o777)
    assert subprocess.check_output([sys.executable, "-c", program], **options) == "False\n"


def test_auto_says_why_it_chose_the_cpu_and_cupy_gets_a_cache_without_a_home(folder):
    (folder / "cupy.py").write_text("import os\nraise OSError(os.environ['CUPY_CACHE_DIR'])")
    environment = ENVIRONMENT | {"HOME": str(folder / "none")}
    environment["PYTHONPATH"] += os.pathsep + str(folder)
    environment.pop("CUPY_CACHE_DIR", None)
    out = run("replay", "--preset", "fast", "a.txt", env=environment).stdout.decode()
    assert f"No GPU was used: CuPy cannot be imported ({compiling.private_folder()}/cupy)" in out


@pytest.mark.parametrize(
    ("flags", "status", "notice"),
    [
        ("--vocab a.txt --vocab ./a.txt", 2, "--vocab can be given only once"),
        ("--order 2 --order 3", 0, "--order is given more than once, and only the last counts"),
        ("--preset fast", 0, "--preset has no effect without a neural expert"),
        ("--key k", 0, "--key has no effect without --connect"),
        ("--keystrokes 1 --order 99", 1, "--order must be from 1"),
    ],
)
def test_no_flag_is_dropped_in_silence(capfd, flags, status, notice):
    try:
        found = main(["replay", "a.txt", "--json", "--experts", "kn", *flags.split()])
    except SystemExit as stop:
        found = stop.code
    err = capfd.readouterr().err
    assert (found, notice in err, err.count("\n")) == (status, True, 1)
