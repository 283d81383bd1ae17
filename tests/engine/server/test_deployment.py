"""A server that runs for ever: its budget, its metrics, and its workers on a local Ray cluster."""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from importlib.util import find_spec
from urllib.parse import urlsplit

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from foreword import Predictor, Refused
from foreword.protocol.connection import Connection
from tests.support import gone, wait_until
from tests.wire import PROSE, replayed, run, start
from tools.support.server import ENVIRONMENT, Server

FREE = "tcp://127.0.0.1:*"
LOCAL_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
"""The first keeps it on the loopback address, on Linux too."""
HEAD = """
import ray, sys
options = dict(num_cpus=2, num_gpus=1, include_dashboard=False, object_store_memory=80 << 20)
print(ray.init("local", _temp_dir=sys.argv[1], **options)["address"], flush=True)
sys.stdin.read()
"""


def novel(first, count):
    return "".join(f"see you tomorrow n{n}\n" for n in range(first, first + count))


def test_a_budget_is_kept_through_kills_and_can_be_changed(serve, tmp_path):
    flags = "--experts", "kn,cache,fofe", "--preset", "fast", "--memory", "1MB", "--half-life", "5k"
    server, client = serve(*flags)
    got, texts = [], [novel(800 * i, 800) for i in range(4)]
    with Predictor.connect(server.endpoints["bind"]) as predictor:
        for i, text in enumerate(texts):
            got += client.feed(text, scores=True)["scores"]["logprobs"]
            assert predictor.suggest("see you ", k=1)[0].text == "tomorrow"
            assert client.predict("see", k=1)["predictions"][0]["token"] == "you"
            if i == 1:
                client.snapshot()
            if i == 2:
                server.kill()
                server.start()
    expected = replayed(tmp_path, "".join(texts), *flags, "--device", "cpu")
    assert got == [line["logprob"] for line in expected]
    assert client.stats()["vocabulary"] < 1100
    asked = "replay", "-", "--connect", server.endpoints["bind"], "--frozen", "--memory"
    assert [run(*asked, size, input=b"a\n").returncode for size in ("1MB", "2MB")] == [0, 1]
    server.kill()

    server, client = serve(*flags[:4], "--memory", "none")
    client.feed(novel(9000, 2000))
    server.kill()
    server, client = serve(*flags[:4])
    stats = client.stats()
    assert (stats["settings"]["memory"], stats["settings"]["half_life"]) == (None, 5000)
    assert (stats["tokens"], stats["vocabulary"] > 2800) == (5 * 5200, True)


def test_metrics(serve):
    server, client = serve("--metrics", "127.0.0.1:*")
    logs = client.feed("my secret words\n", stream="private", scores=True)["scores"]["logprobs"]
    with closing(Connection(server.endpoints["bind"], 10)) as other, pytest.raises(Refused):
        other.send("feed", text="a", producer="p", seq=5).result()
    address = urlsplit(server.endpoints["metrics"]).netloc
    with closing(HTTPConnection(address)) as http:
        http.request("GET", "/metrics")
        text = http.getresponse().read().decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    found = {(s.name.removeprefix("foreword_"), *s.labels.values()): s.value for s in samples}
    assert (found["ready",], found["tokens_total",], found["streams",]) == (1, 4, 1)
    assert found["ngrams",] == client.stats()["ngrams"] == 2 + 3 + 4 + 5
    assert found["surprise_bits_total", "mixture"] == pytest.approx(-sum(logs) / 0.69314718)
    assert found["request_seconds_count", "feed"] == 2
    assert found["refused_total", "out_of_order"] == 1
    assert "secret" not in text
    assert "private" not in text
    for bad, cause in (address, b"cannot listen there"), ("70000", b"PORT or HOST:PORT"):
        done = run("serve", "--state", f"{server.state}2", "--bind", FREE, "--metrics", bad)
        assert (done.returncode, cause in done.stderr) == (1, True)


@pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")
def test_ray_places_a_worker_restarts_it_and_takes_it_away(tmp_path, stack, monkeypatch):
    for name, value in LOCAL_RAY.items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
        monkeypatch.setenv(name, value)
    scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    head = stack.enter_context(
        subprocess.Popen(
            [sys.executable, "-P", "-c", HEAD, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
            text=True,
        )
    )
    flags = "--preset", "fast", "--device", "cpu"
    server = stack.enter_context(Server(tmp_path / "state", *flags, "--workers", FREE))
    connection = stack.enter_context(closing(Connection(server.endpoints["bind"], 60)))

    def status():
        return connection.send("stats").result()["workers"]["fofe"]

    def feed(remote):
        wait_until(lambda: (status()["remote"], status()["state"]) == (remote, "ready"))
        return connection.send("feed", text=PROSE, scores=True).result()["scores"]["logprobs"]

    def worker():
        family = psutil.Process(head.pid).children(recursive=True)
        (one,) = (each for each in family if not gone(each) and "ray::_work" in each.cmdline()[0])
        return one

    address = head.stdout.readline().strip()
    driver = start(stack, "worker", "--ray", address, "--connect", server.endpoints["bind"])
    got = feed(remote=True)
    (first := worker()).kill()
    wait_until(lambda: status()["restarts"])
    got += feed(remote=True)
    second = worker()
    assert second != first
    driver.terminate()
    wait_until(lambda: gone(second))
    got += feed(remote=False)
    assert b"1 of a GPU for each of: fofe" in driver.communicate()[1]
    if not os.path.exists("/dev/nvidiactl"):  # A GPU would round differently.
        assert got == [line["logprob"] for line in replayed(tmp_path, 3 * PROSE, *flags)]
