"""`foreword watch` on files as they really are, on live ones, and on a server's streams."""

import gzip
import lzma
import re
import signal
from pathlib import Path

import pytest

from foreword import Client
from tests.support import strict_json
from tests.wire import start
from tools.support import shop_log as logs
from tools.support.server import Server

GOOD = logs.text_of(logs.events(60))
LINES = GOOD.count("\n")
FAULT = "2032-01-01 00:00:00.000 ERROR the disk is read-only\n"
OTHER = "2032-01-01 00:00:00.000 WARN certificate expires soon\n"


def places(events):
    return [(each["line"], each["text"] + "\n") for each in events]


@pytest.mark.parametrize(
    "stored",
    [
        lambda text: gzip.compress(text),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.rstrip(),
        lambda text: re.sub(rb"(INFO|ERROR)", b"\x1b[1;31m\\1\x1b[0m", text),
    ],
    ids=["gzip", "BOM and CRLF", "no last newline", "colour"],
)
def test_a_file_as_it_is_really_saved_gives_the_clean_result(watch, stored):
    clean = watch("log", "--all", "--json", log=GOOD + FAULT)
    assert [each["line"] for each in clean] == [*range(1, LINES + 2)]
    assert places(each for each in clean if each["shown"]) == [(LINES + 1, FAULT)]
    assert re.fullmatch("foreword: warming up.*\nforeword: warmed up\n", watch.notices)
    assert watch("log", "--all", "--json", log=stored((GOOD + FAULT).encode())) == clean


def test_bad_bytes_escapes_and_a_huge_line_stay_text(watch):
    odd = b"title \xff\0 \x1b]0;owned\x07 \x1b[2J \xc2\x9b set\n" + b"blob " * 200_000 + b"\n"
    out = watch("log", "--color", "always", log=GOOD.encode() + odd + FAULT.encode())
    plain = re.sub(r"\x1b\[[0-9;]*m", "", out)
    assert plain != out
    assert "title \ufffd\ufffd \\x1b]0;owned\\x07 \\x1b[2J \\x9b set" in plain
    assert all(each.isprintable() and len(each) < 500 for each in plain.splitlines())
    assert f"{LINES + 3}  {FAULT}" in plain


def test_blank_lines_are_no_news_and_lone_returns_get_a_notice(watch):
    assert watch("log", log=GOOD + "\n  \n-----\n") == ""
    watch("log", log=GOOD.replace("\n", "\r"))
    assert "a CR alone does not end one" in watch.notices


def test_every_line_of_a_trace_gets_an_object(watch):
    trace = logs.JAVA_TRACE.format(function="take") + "\n"
    events = watch("log", "--all", "--json", log=GOOD + FAULT + trace + GOOD)
    assert len(events) == 2 * LINES + 7
    assert places(each for each in events if each["shown"]) == [(LINES + 1, FAULT + trace)]
    assert [each.get("record") for each in events[LINES : LINES + 8]] == [
        None,
        *[LINES + 1] * 6,
        None,
    ]


def test_a_baseline_tells_what_is_different_in_a_short_run(watch):
    run = logs.text_of(logs.events(5, seed=1))
    assert watch("--baseline", "good", "run", good=GOOD, run=run) == ""
    found = watch("--baseline", "good", "run", "--json", run=FAULT + run, status=3)
    assert places(found) == [(1, FAULT)]
    assert watch("run") == ""
    assert "--baseline" in watch.notices


def test_a_command_gets_each_alert_as_text(watch):
    hostile = "ERROR `touch owned`; $(touch owned)\n"
    found = watch("log", "--json", "--exec", "cat >> got", log=GOOD + hostile + FAULT)
    assert [*map(strict_json, Path("got").read_text().splitlines())] == found
    assert (len(found), Path("owned").exists()) == (2, False)


def test_a_state_goes_on_where_it_stopped_through_a_rotation(watch):
    flags = "log", "--json", "--state", "state"
    assert places(watch(*flags, log=GOOD + FAULT)) == [(LINES + 1, FAULT)]
    assert watch(*flags, "--all") == []
    assert places(watch(*flags, log=GOOD + FAULT + FAULT + OTHER)) == [(LINES + 3, OTHER)]
    late, fresh = "the last words before rotating\n", "opened another file\n"
    Path("log.1.gz").write_bytes(gzip.compress(Path("log").read_bytes() + late.encode()))
    assert places(watch(*flags, log=fresh + GOOD)) == [(LINES + 4, late), (1, fresh)]


@pytest.mark.parametrize(
    ("version", "delivered"),
    [(1, [OTHER]), (2, [FAULT, OTHER]), (3, [FAULT, OTHER]), (4, [FAULT, OTHER])],
)
def test_each_format_of_a_state_opens(watch, version, delivered):
    Path("state").mkdir()
    stored = Path(__file__).with_name(f"format-{version}.xz").read_bytes()
    Path("state/watch").write_bytes(lzma.decompress(stored))
    found = watch("log", "--json", "--state", "state", "--exec", "cat >> got", log=GOOD + OTHER)
    assert places(found) == [(LINES + 1, OTHER)]
    got = map(strict_json, Path("got").read_text().splitlines())
    assert [text for _, text in places(got)] == delivered
    assert "warming" not in watch.notices


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("log missing", "missing: No such file"),
        ("*.none", "has no files"),
        ("log --report log", "refusing to overwrite"),
        ("--kinds", "needs a FILE or a --state"),
        ("--kinds --state nowhere", "holds no watcher's state"),
        ("log --kinds --follow", "cannot go with --kinds"),
        ("wide", "is in UTF-16"),
        ("log --encoding utf-16", "superset of ASCII"),
        ("log --connect ipc://nowhere", "cannot go with a FILE"),
        ("--follow", "needs a FILE"),
        ("- --baseline -", "only once"),
        ("log --state .", "watch: is damaged"),
    ],
)
def test_bad_input_is_named(watch, flags, problem):
    watch(*flags.split(), log=GOOD + FAULT, wide=GOOD.encode("utf-16"), watch="junk", status=1)
    assert problem in watch.notices


@pytest.mark.parametrize(("key", "notices"), [("request", 0), ("reqeust", 1)])
def test_a_session_key_that_no_line_has_is_named(watch, key, notices):
    watch("log", "--session", key, log=GOOD)
    assert watch.notices.count(f"no line so far has an id after {key!r}") == notices


def test_what_came_before_the_damage_in_a_packed_file_is_shown(watch):
    packed = gzip.compress((GOOD + FAULT + GOOD * 20).encode())[:-20]
    assert places(watch("log", "--json", log=packed, status=1)) == [(LINES + 1, FAULT)]
    assert "cannot be unpacked" in watch.notices


@pytest.mark.parametrize("follow", [False, True])
def test_a_live_alert_comes_at_once_and_a_signal_saves(watch, stack, follow):
    Path("log").touch()
    live = start(
        stack, "watch", *(["--follow", "log"] if follow else "-"), "--json", "--state", "s"
    )
    log = stack.enter_context(open("log", "ab", 0)) if follow else live.stdin  # noqa: SIM115
    log.write((GOOD + FAULT).encode())
    assert places([strict_json(live.stdout.readline())]) == [(LINES + 1, FAULT)]
    log.write((FAULT * 4 + GOOD).encode())
    count = strict_json(live.stdout.readline())
    assert (count["line"], count["count"], count["shown"]) == (LINES + 1, 5, False)
    live.send_signal(signal.SIGTERM)
    assert live.wait(60) == 130
    assert places(watch("next", "--json", "--state", "s", next=FAULT + OTHER)) == [(2, OTHER)]


def test_a_server_watches_each_stream_and_a_watcher_outlasts_its_restart(tmp_path, stack):
    server = stack.enter_context(Server(tmp_path / "state", "--experts", "kn", "--alerts"))
    endpoint = server.endpoints["bind"]
    live = start(stack, "watch", "--alerts", "--json", "--only", "new", "--connect", endpoint)
    assert b"watching" in live.stderr.readline()
    client = stack.enter_context(Client(endpoint, timeout=60))
    client.feed(FAULT + GOOD + FAULT, stream="knows it")
    client.feed(GOOD + FAULT[:30], stream="shop")
    client.feed(FAULT[30:], stream="shop")
    alert = strict_json(live.stdout.readline())
    assert (alert["source"], places([alert])) == ("shop", [(LINES + 1, FAULT)])
    assert server.stop() == 0
    del server.endpoints["alerts"]  # So it comes back on another port.
    server.start()
    while b"watching" not in (notice := live.stderr.readline()):
        assert notice
    client.feed(FAULT + OTHER, stream="shop")
    assert strict_json(live.stdout.readline())["text"] + "\n" == OTHER


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_stored_state_still_knows_its_values(watch, version):
    Path("state").mkdir()
    stored = Path(__file__).with_name(f"format-{version}.xz").read_bytes()
    Path("state/watch").write_bytes(lzma.decompress(stored))
    odd = GOOD.splitlines(keepends=True)[4].replace("status=200", "status=500")
    (alert,) = watch("log", "--json", "--only", "value", "--state", "state", log=odd)
    assert alert["marks"][0]["expected"] == ["200"]
