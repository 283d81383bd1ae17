"""No line and no alert is lost to a rotation, a half-written line, a failing command or a crash."""

import gzip
import json
import lzma
import os
import random
import shutil
import threading
import time
from pathlib import Path

import msgpack
import pytest
import zmq

from foreword import Client
from foreword.engine.logwatch import log_file, outbox
from foreword.engine.logwatch.detector import Detector
from foreword.engine.logwatch.log_file import chunks, start_of
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.watcher import Watcher
from foreword.engine.server.alerts import LOADED
from tests.engine.logwatch.test_command import FAULT, GOOD, LINES, OTHER, places
from tests.support import strict_json, wait_until
from tests.wire import connect, start
from tools.support.server import Server

CRON = "app.log", "--json", "--state", "state"
THIRD = "2032-01-01 00:00:00.000 INFO opened another file\n"


def append(name, text):
    with open(name, "a") as file:
        file.write(text)


def texts(events):
    return [each["text"] + "\n" for each in events]


def age(name, seconds):
    os.utime(name, (time.time() - seconds,) * 2)


@pytest.mark.parametrize("cut", [20, 35, len(FAULT) - 1])
def test_a_half_written_line_waits_for_its_rest(watch, cut):
    append("app.log", GOOD + FAULT[:cut])
    assert watch(*CRON) == []
    assert "left for the next run" in watch.notices
    append("app.log", FAULT[cut:] + OTHER)
    assert places(watch(*CRON)) == [(LINES + 1, FAULT), (LINES + 2, OTHER)]


def test_last_words_without_a_line_end_are_shown_once_but_no_usual_half_line(watch):
    append("app.log", GOOD + GOOD[:38])
    age("app.log", 3600)
    assert watch(*CRON) + watch(*CRON) == []
    append("app.log", GOOD[38:] + FAULT[:-1])
    assert [texts(watch(*CRON, "--all")[-1:]) for _ in range(3)][1:] == [[FAULT], []]


@pytest.mark.parametrize(
    ("older", "old", "middle"),
    [
        ("app.log.3", "app.log.2", "app.log.1"),
        ("app.3.log", "app.2.log.gz", "app.1.log"),
        ("app_20310303_1100.log", "app_20310304_1100.log", "app_20310305_1100.log.gz"),
        ("2031-03-03.app.log", "2031-03-04.app.log", "2031-03-05.app.log"),
        ("old/app.log.3", "old/app.log.2", "old/app.log.1"),
        ("kept-as-7.txt", "kept-as-8.txt", "kept-as-9.txt"),
    ],
)
def test_two_rotations_between_runs_under_any_name(watch, older, old, middle):
    Path("old").mkdir()
    append(older, "FATAL from before the watching\n"), age(older, 60)
    append("app.log", GOOD + FAULT[:30])
    watch(*CRON)
    for name, text in (old, GOOD + FAULT), (middle, OTHER), ("app.error.log", "FATAL unrelated\n"):
        Path(name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    Path("app.log").write_text(THIRD)
    assert texts(watch(*CRON)) == [FAULT, OTHER, THIRD]
    assert watch(*CRON, "--all") == []


def test_rotated_files_whose_times_were_set_back(watch):
    append("app.log", GOOD)
    watch(*CRON)
    for number, text in enumerate([OTHER, GOOD + FAULT, "FATAL from before\n"], 1):
        append(f"app.log.{number}", text), age(f"app.log.{number}", 100 * number)
    Path("app.log").write_text(THIRD)
    assert texts(watch(*CRON)) == [FAULT, OTHER, THIRD]


def test_a_log_that_was_empty_and_one_that_is_a_link(watch):
    watch(*CRON[1:], "good", good=GOOD)
    Path("app.log").touch(), Path("current").symlink_to("day-1")
    append("day-1", GOOD)
    flags = *CRON[1:], "app.log", "current"
    watch(*flags)
    time.sleep(0.05)
    append("app.log.1", FAULT), append("day-1", OTHER), append("day-2", THIRD)
    Path("current").unlink(), Path("current").symlink_to("day-2")
    assert texts(watch(*flags)) == [FAULT, OTHER, THIRD]
    assert watch(*flags, "--all") == []


@pytest.fixture
def following(tmp_path, monkeypatch):
    """Follows app.log, which has been read up to half a line. Returns the next so many lines."""
    monkeypatch.chdir(tmp_path), monkeypatch.setattr(log_file, "POLL", 0)
    append("app.log", "one\ntw")
    read = chunks("app.log", "utf-8", start_of("app.log"), follow=True)
    lines = (line for chunk in read for line in chunk.lines)
    assert next(lines) == "one"
    yield lambda count: [next(lines) for _ in range(count)]
    lines.close()


@pytest.mark.parametrize("newest", ["", "four\n"])
def test_following_reads_the_middle_file_of_two_rotations(following, newest):
    append("app.log", "o\n"), os.rename("app.log", "app.log.2"), time.sleep(0.02 * (not newest))
    append("app.log.1", "three\n"), append("app.log", newest)
    assert following(2) == ["two", "three"]
    append("app.log", "five\n")
    assert following(1 + bool(newest))[-1] == "five"


@pytest.mark.parametrize("hole", [0, 40_000, 9_000_000])
def test_following_reads_a_copy_and_what_comes_after_its_truncation(following, hole):
    append("app.log.1", "one\ntwo\n")
    Path("app.log").write_text("\0" * hole + "three\n")
    assert following(2) == ["two", "three"]


def test_following_loses_nothing_to_rotations_that_come_as_it_reads(following):
    def write():
        rng = random.Random(0)
        append("app.log", "o\n")
        for rotations in range(40):
            for line in range(3):
                append("app.log", f"line {3 * rotations + line}\n")
                time.sleep(rng.choice([0, 0.005]))
            for number in range(rotations, 0, -1):
                os.rename(f"app.log.{number}", f"app.log.{number + 1}")
            if rng.random() < 0.5:
                os.rename("app.log", "app.log.1")
            else:
                shutil.copy("app.log", "app.log.1"), os.truncate("app.log", 0)
        append("app.log", "end\n")

    (writer := threading.Thread(target=write)).start()
    seen = set(iter(lambda: following(1)[0], "end"))
    writer.join()
    assert seen == {"two", *(f"line {number}" for number in range(120))}


def test_following_keeps_the_half_line_of_a_file_that_is_truncated_without_a_copy(following):
    Path("app.log").write_text("a longer three\n")
    assert following(2) == ["tw", "a longer three"]


@pytest.mark.parametrize(
    "filler",
    [
        {"body": "x" * 17_000},
        {"body": 'a \\"b" ' * 100_000},
        {"ids": [*range(9000)]},
        {f"key{chr(97 + n % 26)}{n}": "word" for n in range(3000)},
    ],
    ids=["string", "huge string", "list", "many keys"],
)
@pytest.mark.parametrize("after", [False, True])
def test_a_message_beside_a_long_field_is_seen(watch, filler, after):
    def line(message):
        more = {f"z{key}": value for key, value in filler.items()} if after else {}
        return json.dumps(filler | {"msg": message} | more) + "\n"

    bad = line("request served") + line("disk controller exploded")
    flags = "--json", "--only", "new", "--baseline", "good", "bad"
    (alert,) = watch(*flags, good=line("request served") * 3, bad=bad, status=3)
    assert (alert["line"], "disk controller exploded" in alert["text"]) == (2, True)


def test_alerts_that_a_command_refused_are_kept_for_the_next_run(watch):
    append("app.log", GOOD + FAULT + OTHER + THIRD)
    picky = "grep certificate >> got"
    assert len(watch(*CRON, "--exec", picky, status=1)) == 3
    assert "alerts not delivered: 2" in watch.notices
    assert watch(*CRON) == []
    for _ in range(2):
        assert watch(*CRON, "--exec", "cat >> got") == []
    got = map(strict_json, Path("got").read_text().splitlines())
    assert texts(got) == [OTHER, FAULT, THIRD]


def test_watching_stops_before_it_would_have_to_drop_an_alert(watch, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 1)
    append("app.log", GOOD + FAULT + GOOD * 200 + OTHER)
    assert texts(watch(*CRON, "--exec", "exit 1", status=1)) == [FAULT]
    monkeypatch.setattr(outbox, "MOST_WAITING", 10)
    watch(*CRON, "--only", "new", "--exec", "cat >> got")
    assert texts(map(strict_json, Path("got").read_text().splitlines())) == [FAULT, OTHER]


def test_a_live_watch_tries_a_failed_command_again(watch, stack):
    append("app.log", GOOD + FAULT)
    live = start(stack, "watch", "-f", "app.log", "--exec", "test -e up && cat >> got")
    while b"exited with 1" not in (notice := live.stderr.readline()):
        assert notice
    Path("up").touch()
    wait_until(lambda: Path("got").exists() and "read-only" in Path("got").read_text())


@pytest.mark.parametrize("lines", [5, LINES])
def test_a_crash_before_the_first_periodic_save_and_then_a_rotation(watch, stack, lines):
    every = GOOD.splitlines(keepends=True)
    append("app.log", "".join(every[:lines]))
    live = start(stack, "watch", "-f", *CRON)
    wait_until(Path("state/watch").exists)
    live.kill(), live.wait()
    append("app.log", "".join(every[lines:]) + FAULT), os.rename("app.log", "app.log.1")
    append("app.log", OTHER)
    assert texts(watch(*CRON)) == [FAULT, OTHER]


def test_a_burst_is_counted_whole_beside_another_source():
    events, good = [], GOOD.splitlines()
    watcher = Watcher(Detector(Settings()), events.append)
    watcher.feed("access", good, 1)
    for turn in range(10):
        watcher.feed("error", [FAULT.strip()] * 50, 1 + 50 * turn)
        watcher.feed("access", good, 1 + len(good) * (turn + 1))
        watcher.release(0)
    watcher.finish()
    assert [each["count"] for each in events if each["source"] == "error"][-1] == 500


def next_alert(socket):
    while not (event := msgpack.unpackb(socket.recv_multipart()[1]))["shown"]:
        pass
    return event["source"], event["line"], event["text"] + "\n"


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_killed_server_alerts_as_if_it_had_run_on(tmp_path, stack, snapshot):
    server = stack.enter_context(Server(tmp_path, "--experts", "kn", "--alerts"))
    client = stack.enter_context(Client(server.endpoints["bind"], timeout=60))
    client.feed(GOOD + FAULT + OTHER[:30], stream="app")
    if snapshot:
        client.snapshot()
    server.kill(), server.start()
    client.feed(OTHER[30:], stream="app")
    (socket := connect(stack, zmq.SUB, server.endpoints["alerts"])).subscribe(b"app\0")
    found = [next_alert(socket) for _ in range(2)]
    assert found == [("app", LINES + 1, FAULT), ("app", LINES + 2, OTHER)]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_of_the_waiting_alerts_opens(tmp_path, stack, version):
    (tmp_path / "alerts").mkdir()
    stored = Path(__file__).with_name(f"waiting-{version}.xz").read_bytes()
    (tmp_path / "alerts/waiting").write_bytes(lzma.decompress(stored))
    server = stack.enter_context(Server(tmp_path, "--experts", "kn", "--alerts"))
    (socket := connect(stack, zmq.SUB, server.endpoints["alerts"])).subscribe(b"")
    assert next_alert(socket) == ("app", LINES + 1, FAULT)


def test_more_streams_are_watched_than_are_kept_in_memory(tmp_path, stack):
    server = stack.enter_context(Server(tmp_path, "--experts", "kn", "--alerts"))
    client = stack.enter_context(Client(server.endpoints["bind"], timeout=60))
    (socket := connect(stack, zmq.SUB, server.endpoints["alerts"])).subscribe(b"")
    for stream in range(LOADED + 2):
        client.feed(GOOD, stream=str(stream))
    for stream in str(LOADED + 1), "0":
        client.feed(FAULT, stream=stream)
        assert next_alert(socket) == (stream, LINES + 1, FAULT)
