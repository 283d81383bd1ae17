"""The command, as users run it."""

import base64
import math
import os
import random
import re
import signal
import subprocess
import sys
import time
from pydoc_data.topics import topics

import psutil
import pytest

from foreword.engine.cli import main
from foreword.workers.devices.select import open_device
from tests.support import (
    CORPORA,
    REPLAY,
    ROOT,
    gone,
    needs_corpora,
    run_replay,
    strict_json,
    wait_until,
)

PROSE = topics["assignment"][:6000] + "\n"
PTB = CORPORA / "ptb"
no_gpu = pytest.mark.skipif(open_device("auto").name != "cpu", reason="there is a GPU")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_bytes(PROSE.encode())
    return tmp_path


@pytest.fixture
def replay(capfd):
    def replay(command):
        assert main(["replay", "--json", *command.split()]) == 0
        out, err = capfd.readouterr()
        assert err == ""
        return strict_json(out)

    return replay


def scores(path):
    return [strict_json(line) for line in path.read_text("ascii").splitlines()]


def test_figures_scores_and_plot_agree(replay, folder):
    started = time.perf_counter()
    result = replay("a.txt --scores s.jsonl --plot p.png")
    lines = scores(folder / "s.jsonl")
    nats = -sum(line["logprob"] for line in lines)
    assert "".join(line["token"] for line in lines) == PROSE
    assert (result["tokens"], result["bytes"]) == (len(lines), len(PROSE.encode()))
    assert result["perplexity"] == pytest.approx(math.exp(nats / len(lines)))
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / result["bytes"])
    assert result["unknown_rate"] == sum(line["unknown"] for line in lines) / len(lines)
    assert result["tokens_per_second"] > len(lines) / (time.perf_counter() - started)
    assert list(result["experts"]) == ["kn", "counts", "cache", "fofe", "tfrbm"]
    assert sum(each["weight"] for each in result["experts"].values()) == pytest.approx(1)
    for name, each in result["experts"].items():
        mean = sum(line["experts"][name] for line in lines) / len(lines)
        assert each["perplexity"] == pytest.approx(math.exp(-mean))
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_pipe_gives_the_files_table(replay):
    result = replay("a.txt --experts kn,cache")
    done = run_replay("-", "--experts", "kn,cache", input=PROSE.replace("\n", "\r\n").encode())
    assert (done.returncode, done.stderr) == (0, b"")
    rows = [line.split()[:2] for line in done.stdout.decode().splitlines()]
    assert rows[3] == ["mixture", f"{result['perplexity']:.3f}"]


def test_training_text_is_learnt_but_not_counted(replay, folder):
    both = replay("--experts kn,cache a.txt a.txt --scores both")
    second = replay("--experts kn,cache --train a.txt a.txt --scores second")
    assert second["tokens"] == second["train"]["tokens"] == both["tokens"] / 2
    assert scores(folder / "second") == scores(folder / "both")[second["tokens"] :]


def test_frozen_text_is_not_remembered(replay, folder):
    (folder / "b.txt").write_text("purple wombats juggle\n" * 50)
    assert replay("--frozen --train a.txt b.txt")["unknown_rate"] == 0.75
    assert replay("--experts kn --train a.txt b.txt")["unknown_rate"] == 3 / 200


def test_pretokenized_with_a_closed_vocabulary(replay, folder):
    (folder / "words").write_text("<s>\n</s>\n<unk>\nthe\ncat\n")
    (folder / "b.txt").write_text("the dog, <unk>\n\n")
    result = replay("--pretokenized --frozen --experts kn --vocab words b.txt --scores s")
    assert [line["token"] for line in scores(folder / "s")] == [
        "the",
        "dog,",
        "<unk>",
        "</s>",
        "</s>",
    ]
    assert (result["perplexity"], result["unknown_rate"]) == pytest.approx((4, 0.4))


ODD_TEXTS = {
    "four lines": "one two\nthree\nfour five six\nseven\n",
    "every line twice": "".join(2 * line for line in PROSE.splitlines(keepends=True)),
    "one letter per token": " ".join(PROSE[:1500]),
    "markers and controls": "<s> a </s> <s>\n<unk> b\0c \x1b[2J \u2028 \x1a\n" * 40,
    "one newline": "\n",
    "one word": "a " * 1000,
}


@pytest.mark.parametrize("flag", ["", "--pretokenized"])
@pytest.mark.parametrize("text", ODD_TEXTS.values(), ids=ODD_TEXTS)
def test_odd_text_gets_finite_scores(replay, folder, text, flag):
    (folder / "b.txt").write_bytes(text.encode())
    assert replay(f"b.txt --scores s {flag}")["perplexity"] >= 1
    assert all(-math.inf < line["logprob"] <= 0 for line in scores(folder / "s"))


@pytest.mark.parametrize(("flag", "size"), [("", 10_000_000), ("--pretokenized", 1_000_000)])
def test_a_huge_line_of_noise_costs_what_it_holds(replay, folder, flag, size):
    (folder / "b.txt").write_bytes(base64.b64encode(random.Random(0).randbytes(size * 3 // 4)))
    result = replay(f"b.txt --experts kn {flag}")
    assert result["bytes"] == size + 1
    assert 6 < result["bits_per_byte"] < 7


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--train a.txt missing.txt", "missing.txt: No such file"),
        ("a\x1b[2J.txt", r"a\x1b[2J.txt: No such file"),
        ("empty.txt", "empty.txt: there is no text: it is empty"),
        ("a.txt --vocab empty.txt", "empty.txt: "),
        (".", ".: Is a directory"),
        (
            "latin.txt",
            "latin.txt: line 1, byte 4: not valid UTF-8; name the file's encoding with --e",
        ),
        ("a.txt --encoding rot13", "--encoding rot13: not a known text encoding"),
        (
            "a.txt --experts kn,lstm",
            "unknown expert 'lstm': choose from kn, counts, cache, copies, arpa, fofe, tfrbm, frbm",
        ),
        ("a.txt --order 0", "--order must be from 1 to 16"),
        ("a.txt --seed -1", "--seed must be from 0"),
        ("- --train -", "standard input can be read only once"),
        ("a.txt --scores ./a.txt", "a.txt: refusing to overwrite"),
        ("a.txt --scores p.png --plot p.png", "p.png: refusing to overwrite"),
        ("a.txt --plot p.txt", "p.txt: a plot's name must end in .png"),
        ("a.txt --experts kn --plot no/p.png", "no/p.png: cannot be written"),
        ("a.txt --experts kn --scores kept --plot no/p.png", "no/p.png: cannot be written"),
        ("missing.txt --scores kept", "missing.txt: "),
        pytest.param("a.txt --device cuda --scores kept", "cuda needs a GPU", marks=no_gpu),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_lost(folder, capfd, command, cause):
    (folder / "empty.txt").touch()
    (folder / "latin.txt").write_bytes(b"caf\xe9\n")
    (folder / "kept").write_text("earlier scores")
    assert main(["replay", *command.split()]) == 1
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert (folder / "a.txt").read_bytes() == PROSE.encode()
    assert (folder / "kept").read_text() == "earlier scores"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named(capfd):
    assert main(["replay", "a.txt", "--experts", "kn", "--scores", "/dev/full"]) == 1
    assert (
        capfd.readouterr().err
        == "foreword: /dev/full: cannot be written: No space left on device\n"
    )


@pytest.fixture
def running(folder):
    """A replay that has scored two lines from a pipe that is still open, and its workers."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command, path = [*REPLAY, "-", "--json", "--scores", "s"], folder / "s"
    with subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes) as process:
        process.stdin.write(b"one two\nthree\n")
        wait_until(lambda: path.exists() and path.read_text().count("\n") == 5)
        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2
        yield process, workers
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_prints_the_figures_so_far(running, number):
    process, workers = running
    os.killpg(process.pid, number)
    assert process.wait(60) == 128 + number
    result = strict_json(process.stdout.read())
    assert (result["tokens"], result["interrupted"], process.stderr.read()) == (5, True, b"")
    assert all(map(gone, workers))


def test_an_interrupt_during_training_shows_the_training_text(folder):
    os.mkfifo("train")
    command = [*REPLAY, "--experts", "kn,cache", "--train", "train", "a.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, open("train", "wb") as pipe:
        pipe.write(PROSE.encode() * 50)  # More than a pipe holds, so some has been scored.
        process.send_signal(signal.SIGINT)
        out = process.communicate(timeout=60)[0].decode()
    assert process.returncode == 130
    assert "for the training text read so far" in out
    assert "\nmixture " in out


def test_an_interrupt_does_not_wait_for_a_hung_worker(running):
    process, workers = running
    workers[0].suspend()
    process.stdin.write(b"more\n")
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert strict_json(process.stdout.read())["tokens"] == 5
    assert all(map(gone, workers))


def test_workers_do_not_outlive_a_killed_coordinator(running):
    process, workers = running
    process.kill()
    wait_until(lambda: all(map(gone, workers)))


def test_a_killed_worker_is_named(running):
    process, workers = running
    next(worker for worker in workers if "fofe" in worker.cmdline()).kill()
    _, err = process.communicate(b"more\n", timeout=60)
    assert (process.returncode, err) == (1, b"foreword: the fofe worker was killed by signal 9\n")
    assert all(map(gone, workers))


def gpu_check(**environment):
    command = [sys.executable, ROOT / "tools" / "gpu-check", "--tokens", "160"]
    command += ["--presets", "balanced"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@no_gpu
def test_gpu_check_does_not_pass_without_a_gpu():
    done = gpu_check()
    assert done.returncode == 2
    assert "nothing was checked" in done.stderr


@pytest.mark.usefixtures("emulated")
def test_gpu_check_passes_on_the_emulator():
    done = gpu_check(PYTHONPATH=str(ROOT / "tests" / "emulator"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "160 tokens on cuda" in done.stdout
    assert re.search(r"differ between two runs +0.0e\+00 .* ok", done.stdout)
    assert "| `tfrbm`, Foreword |" in done.stdout.partition("The experts of --preset balanced")[2]


@needs_corpora
@pytest.mark.parametrize(("order", "kenlm"), [(5, 141.1862), (3, 148.2815)])
def test_kenlms_perplexity_on_ptb(replay, folder, order, kenlm):
    (folder / "ptb").symlink_to(PTB)
    flags = f"--pretokenized --experts kn --order {order} --frozen"
    result = replay(f"{flags} --train ptb/train.txt.xz ptb/test.txt.xz")
    assert result["tokens"] == 82_430
    assert result["perplexity"] == pytest.approx(kenlm, rel=1e-6)


@needs_corpora
def test_the_mixture_beats_its_experts_on_real_text(replay, folder):
    (folder / "ptb").symlink_to(PTB)
    result = replay("--pretokenized --train ptb/valid.txt.xz ptb/test.txt.xz")
    assert result["perplexity"] < 0.9 * min(e["perplexity"] for e in result["experts"].values())
