"""Failed runs, real formats, folders, and the ways to see what `watch` knows."""

import json
import re
import shutil
import time
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from foreword import Client
from tests.engine.logwatch.test_command import FAULT, GOOD, LINES, OTHER
from tests.engine.logwatch.test_incidents import HOUR, service, stamp
from tests.support import strict_json
from tests.wire import start
from tools.support import shop_log
from tools.support.server import Server

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
BUILD = [
    "Checking out the sources",
    "Installing the packages",
    *(f"test {n} passed" for n in range(30)),
    "Building the wheel",
    "Uploading the wheel",
]
FAILURE = ["error: the linker could not find libfoo", "note: run with --verbose for more"]
FAILED = [*BUILD[:-1], FAILURE[0], "test 30 passed", FAILURE[1], "Checking out the sources"]
COMPARE = "--json", "--baseline", "good"


def text(lines):
    return "".join(each + "\n" for each in lines)


def test_a_failed_run_is_one_passage_and_the_steps_that_it_lacks(watch):
    passage, missing = watch(*COMPARE, "bad", good=text(BUILD), bad=text(FAILED), status=3)
    assert (passage["line"], passage["level"], passage["text"]) == (34, "error", "\n".join(FAILURE))
    assert [each["text"] for each in passage["context"]] == FAILED[31:]
    assert all(passage["text"][e["start"] : e["end"]] == e["text"] for e in passage["marks"])
    assert (missing["report"], missing["text"]) == ("missing", "Uploading the wheel")
    shown = watch(*COMPARE[1:], "bad", status=3)
    assert re.search(r"Building the wheel\n +> error: .*\n +test 30 passed\n +> note", shown)


def test_only_what_every_good_run_has_can_be_missing(watch):
    cached = text(each for each in BUILD if "Installing" not in each)
    assert (
        watch(*COMPARE, "--baseline", "other", "run", good=text(BUILD), other=cached, run=cached)
        == []
    )
    assert [each["report"] for each in watch(*COMPARE, "run", status=3)] == ["missing"]


@pytest.mark.parametrize(
    ("line", "is_failure"),
    [
        *(("Tests run: 120, Failures: {}, Skipped: 1", True), ("Lint ended with {} errors", True)),
        *(("Process completed with exit code {}.", True), ("Removed {} old files", False)),
    ],
)
def test_failures_or_an_exit_code_that_were_zero_fail_a_run(watch, line, is_failure):
    good, bad = (text([*BUILD, line.format(each)]) for each in (0, 17))
    found = watch(*COMPARE, "bad", good=good, bad=bad, status=3 * is_failure)
    assert [each["text"] for each in found] == [line.format(17)] * is_failure


def test_a_failure_is_still_one_when_it_is_judged_again(watch):
    files = {"good": text(BUILD), "bad": text(FAILED), "copy": text(FAILED)}
    first = watch(*COMPARE, "bad", "--state", "state", **files, status=3)
    assert watch(*COMPARE, "bad", "--state", "state", status=3) == first
    both = watch(*COMPARE, "bad", "copy", status=3)
    assert [each["text"] for each in both] == [each["text"] for each in first] * 2


WRAPPERS = {
    "gelf": lambda m: {"version": "1.1", "short_message": m, "full_message": m, "level": 6},
    "serilog": lambda m: {"@t": stamp(0), "@mt": m},
    "serilog rendered": lambda m: {"@t": stamp(0), "@m": m, "@i": "7a8b"},
    "google": lambda m: {"textPayload": m, "severity": "INFO"},
    "google json": lambda m: {"jsonPayload": {"message": m}, "severity": "INFO"},
    "otel": lambda m: {"Body": m, "SeverityText": "INFO"},
    "otlp": lambda m: {"body": {"stringValue": m}, "severityNumber": 9},
    "ecs": lambda m: {"@timestamp": stamp(0), "message": m, "body": m[::-1]},
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_message_is_found_under_its_key(watch, wrap):
    usual = [f"{each} {n}" for n in range(150) for each in ("request served", "mail sent")]
    lines = [json.dumps(wrap(each)) for each in [*usual, "out of memory killing process"]]
    (alert,) = watch("log", "--json", log=text(lines))
    assert (alert["report"], alert["line"]) == ("new", 301)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "time": stamp(0)}),
        lambda line: f"{stamp(0)} stderr F {line}",
    ],
    ids=["docker", "cri"],
)
@pytest.mark.parametrize("trace", [shop_log.PYTHON_TRACE, shop_log.JAVA_TRACE], ids=["py", "java"])
def test_a_trace_in_a_containers_log_is_one_alert(watch, wrap, trace):
    lines = [f"INFO request {n} served" for n in range(300)] + trace.split("\n")
    (alert,) = watch("log", "--json", log=text(map(wrap, lines)))
    assert (alert["line"], alert["text"].count("\n")) == (301, trace.count("\n"))


def test_a_folder_and_a_glob_give_their_logs_but_not_binaries_or_the_state(watch):
    Path("logs/deep").mkdir(parents=True)
    files = {"logs/a.log": GOOD, "logs/deep/b.log": FAULT, "logs/c.txt": OTHER, "logs/w": b"a\0b"}
    found = watch("logs", "--json", "--state", "logs/state", **files)
    assert {each["source"] for each in found} == {"logs/deep/b.log", "logs/c.txt"}
    assert "logs/w: is not text" in watch.notices
    Path("logs/c.txt").rename("logs/c.txt.1"), Path("logs/c.txt").touch()
    assert watch("logs", "--json", "--all", "--state", "logs/state") == []
    assert [each["source"] for each in watch("logs/**/*.log", "--json")] == ["logs/deep/b.log"]


def test_a_file_that_appears_later_is_followed_and_counted(watch, stack):
    Path("logs").mkdir(), Path("logs/old.log").write_text(GOOD)
    live = start(stack, "watch", "-f", "logs/*.log", "--json", "--metrics", "0")
    address = re.search(r"http\S+", live.stderr.readline().decode())[0]
    while b"warmed up" not in (notice := live.stderr.readline()):
        assert notice
    Path("logs/new.log").write_text(FAULT)
    alert = strict_json(live.stdout.readline())
    assert (alert["source"], alert["text"] + "\n") == ("logs/new.log", FAULT)
    with urllib.request.urlopen(address) as reply:
        metrics = reply.read().decode()
    assert 'foreword_alerts_total{level="error",report="new"} 1.0' in metrics
    assert f"foreword_watched_lines_total {LINES + 1}.0" in metrics


def test_a_live_log_that_stops_is_reported_and_its_recovery_reaches_the_command(watch, stack):
    Path("log").write_text(text(service(900, rate=lambda _: 5)))
    live = start(stack, "watch", "-f", "log", "--json", "--exec", "cat >> got")
    alert = strict_json(live.stdout.readline())
    assert (alert["report"], alert["why"][:14]) == ("silence", "no lines for 2")
    with open("log", "a") as log:
        log.write(text(e for e in service(1100, rate=lambda _: 5) if e > stamp(950)))
    end = strict_json(live.stdout.readline())
    assert (end["state"], end["id"], "text" in end) == ("recovered", alert["id"], False)
    while Path("got").read_text().count("\n") < 2:
        time.sleep(0.05)
    assert strict_json(Path("got").read_text().splitlines()[1])["state"] == "recovered"


def test_an_incident_outlasts_a_restart(watch):
    lines = service(2 * HOUR, [(HOUR, HOUR + 900, {"errors": 1})])
    runs = [
        watch("log", "--json", "--state", "s", log=text(e for e in lines if e < stamp(end)))
        for end in (HOUR + 300, HOUR + 600, 2 * HOUR)
    ]
    assert [[each.get("state") for each in run] for run in runs] == [[None], [], ["recovered"]]


def test_kinds_are_listed_from_logs_or_from_a_state(watch):
    watch("log", "--state", "state", log=GOOD + FAULT)
    kinds = watch("--kinds", "--state", "state", "--json")
    assert kinds == watch("--kinds", "log", "--json")
    by_pattern = {each["pattern"]: each for each in kinds}
    assert by_pattern["* user * signed in request *"]["count"] == 60
    fault = by_pattern["* the disk is read-only"]
    assert fault["first"][:19] == fault["last"][:19] == "2032-01-01T00:00:00"
    assert watch("log", "--json", "--mute", fault["id"]) == []
    assert re.search(r"60  2031-12-31T23:50:01  2031\S+  \w{8}  \* user", watch("--kinds", "log"))


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_is_one_page_whose_timeline_leads_to_lines_in_context(watch):
    lines = service(3 * HOUR, [(2 * HOUR, 2 * HOUR + 600, {"errors": 1})])
    hostile = "ERROR <img src=x onerror=alert(1)> </td></table><script>alert(2)</script>"
    lines.insert(2000, f"{lines[2000][:24]} {hostile}")
    watch("<b>log", "--report", "out.html", **{"<b>log": text(lines)})
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.set_viewport_size({"width": 360, "height": 400})
        page.goto(address := Path("out.html").absolute().as_uri())
        assert (page.locator("h1").inner_text(), page.locator("img, script").count()) == (
            "<b>log",
            0,
        )
        rows = page.locator("#alert-1 td:last-child").all_inner_texts()
        assert rows == lines[1998:2003]
        assert page.locator("svg > rect.lines").count() > 100
        page.locator("svg a").last.click()
        outage = page.locator("article:target").inner_text()
        assert all(each in outage for each in ("lines with 500", "Recovered: back to usual"))
        assert page.locator("article:target mark").inner_text() == "500"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert asked == [address]


def test_a_subscriber_that_was_away_gets_what_another_has_had(tmp_path, stack):
    server = stack.enter_context(Server(tmp_path, "--experts", "kn", "--alerts", "--metrics", "0"))
    command = "watch", "--alerts", "--json", "--connect", server.endpoints["bind"]
    present = start(stack, *command)
    assert b"watching" in present.stderr.readline()
    client = stack.enter_context(Client(server.endpoints["bind"], timeout=60))
    client.feed(GOOD + FAULT, stream="app")
    alert = strict_json(present.stdout.readline())
    with urllib.request.urlopen(server.endpoints["metrics"]) as reply:
        assert b'foreword_alerts_total{level="error",report="new"} 1.0' in reply.read()
    assert server.stop() == 0
    server.start()
    away = start(stack, *command, "--recent")
    assert strict_json(away.stdout.readline()) == alert
    client.feed(OTHER, stream="app")
    for each in away, present:
        assert strict_json(each.stdout.readline())["text"] + "\n" == OTHER
