"""Planted faults are each reported, and the same log without them stays quiet."""

import json
import random
import string
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword.engine.logwatch import kinds, masks, saved
from foreword.engine.logwatch.detector import Detector, Reading
from foreword.engine.logwatch.long_lines import LONGEST_LINE
from foreword.engine.logwatch.records import Records, lines_of
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.watcher import Watcher
from tests.support import CORPORA, cuts, needs_corpora, pieces
from tools.support import shop_log as logs
from tools.support.server import ENVIRONMENT, FOREWORD

TRACES = logs.PYTHON_TRACE, logs.JAVA_TRACE, logs.NODE_TRACE
formats = pytest.mark.parametrize("format", logs.FORMATS)


def alerts(text, **options):
    found = []
    watcher = Watcher(Detector(Settings(**options)), found.append)
    watcher.feed("log", lines_of(text.removesuffix("\n")), 1)
    watcher.finish()
    return [each for each in found if each["shown"]]


def summary(text, **options):
    return [(each["report"], each["line"], each["count"]) for each in alerts(text, **options)]


def usual(seed=0):
    return [*logs.events(400, seed)]


def place_of(events, message, after=1500):
    return next(at for at in range(after, len(events)) if events[at][1].startswith(message))


def marks(alert):
    for each in alert["marks"]:
        assert alert["text"][each["start"] : each["end"]] == each["text"]
    return [(each["text"], each["expected"]) for each in alert["marks"]]


@formats
@pytest.mark.parametrize("seed", range(3))
def test_a_log_without_faults_stays_quiet(format, seed):
    assert summary(logs.text_of(logs.events(2000, seed), format)) == []


@formats
@pytest.mark.parametrize(
    ("message", "key", "value", "expected"),
    [
        ("sent", "status", 500, "200"),
        ("sent", "ms", 30000, "at most 89"),
        ("charged", "result", "declined", "ok"),
    ],
)
def test_a_changed_value_is_reported_once(format, message, key, value, expected):
    events = usual()
    first = place_of(events, message)
    for at in first, place_of(events, message, first + 1):
        events[at][2][key] = value
    (alert,) = alerts(logs.text_of(events, format))
    assert (alert["report"], alert["line"]) == ("value", first + 1)
    assert marks(alert) == [(str(value), [expected])]


@formats
def test_a_swapped_order_is_reported_once(format):
    events = usual()
    at = place_of(events, "reserved")
    events[at], events[at + 1] = events[at + 1], events[at]
    (alert,) = alerts(logs.text_of(events, format))
    assert (alert["report"], alert["line"]) == ("order", at + 1)
    assert marks(alert)[0][1][0].startswith("reserved * items")


@pytest.mark.parametrize("writer", ["[2508{}]", "[pool-1-thread-{}]", "pid=4{}", "7{}#0:"])
def test_the_lines_of_processes_that_overlap_have_no_order(writer):
    steps = "began the transaction", "read an account", "wrote the history", "committed it all"
    turns = [(n % 2, step) for n in range(600) for step in steps]

    def orders(last):
        lines = [f"{writer.format(n)} {step}" for n, step in [*turns, (0, steps[0]), last]]
        return summary("\n".join(lines), reports={"order"})

    assert orders((1, steps[0])) == []
    assert orders((0, steps[2])) == [("order", 2402, 1)]


@formats
def test_a_flood_of_a_rare_kind_is_reported_once_with_its_count(format):
    events = usual()
    at = place_of(events, "cache")
    events[at:at] = [events[at]] * 79
    ((report, line, count),) = summary(logs.text_of(events, format), reports={"flood"})
    assert (report, count) == ("flood", 80)
    assert at + 5 < line <= at + 25


@formats
def test_a_burst_of_a_new_kind_is_shown_once_with_its_count(format):
    events = usual()
    for at in range(1700, 1500, -4):
        events.insert(at, ["ERROR", f"disk /dev/sd{at} is read-only", {}])
    (alert,) = alerts(logs.text_of(events, format))
    assert (alert["report"], alert["line"], alert["count"]) == ("new", 1505, 50)
    assert "disk" in dict(marks(alert))


@pytest.mark.parametrize("format", ["plain", "journal", "logfmt"])
@pytest.mark.parametrize("trace", TRACES, ids=["python", "java", "node"])
def test_a_stack_trace_is_one_record_and_is_new_if_a_frame_is(format, trace):
    events = usual()
    for at, function in (1900, "refund"), (1800, "charge"), (1000, "charge"):
        message = "the order failed\n" + trace.format(function=function)
        events.insert(place_of(events, "accepted", at), ["ERROR", message, {}])
    first, second = alerts(logs.text_of(events, format), reports={"new"})
    assert first["text"].count("\n") == second["text"].count("\n") == trace.count("\n") + 1
    ((frame, (before,)),) = marks(second)
    assert frame.endswith("refund")
    assert before.endswith("charge")


def test_a_changed_word_is_marked_with_the_one_before():
    events = usual()
    events[place_of(events, "sent")][1] = "dropped the reply"
    (alert,) = alerts(logs.text_of(events))
    assert (alert["report"], marks(alert)) == ("new", [("dropped", ["sent"])])


def test_a_word_that_varies_is_learnt_to_but_a_failure_there_is_still_shown():
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=9)) for _ in range(1200)]
    lines = [f"copy of {a} for {b} ended {a[0]}ly" for a, b in zip(words, words[::-1], strict=True)]
    lines = [f"the nightly {each} after 3 s" for each in lines]
    lines[1000] = "the nightly copy of books for sales ended failed after 3 s"
    assert summary("\n".join(lines)) == [("new", 1001, 1)]


@pytest.mark.parametrize("form", ['I0102 10:00:0{} 1 main.go:7] "{}" pod="web"', "[10:0{}] [{}]"])
def test_a_message_in_quotes_or_brackets_is_read(form):
    messages = ["Pod updated"] * 300 + ["Node lost"]
    text = "\n".join(form.format(n % 10, each) for n, each in enumerate(messages))
    assert summary(text) == [("new", 301, 1)]


def test_a_name_from_one_field_is_no_news_in_another():
    names = [f"greeted {each} warmly" for each in logs.USERS] * 20
    assert summary("\n".join(["mailed alice a bill", *names, "mailed peggy a bill"])) == []


def test_the_order_of_keys_does_not_count():
    rng = random.Random(0)
    records = [[*json.loads(each).items()] for each in logs.written(usual(), "json")]
    lines = [json.dumps(dict(rng.sample(each, len(each)))) for each in records]
    assert summary("\n".join(lines)) == []


def test_an_access_log_shows_its_first_server_error():
    rng = random.Random(0)
    lines = [
        f'10.0.{rng.randrange(99)}.7 - - [0{1 + n // 900}/Jan/2032:10:{n % 60:02}:00 +0000] "GET '
        f'/item/{n}?q=a HTTP/1.1" {500 if n == 1500 else rng.choice([200, 200, 304])} '
        f'{rng.randrange(100, 900)} "-" "Mozilla/5.0 (X11; Linux x86_64)"'
        for n in range(2000)
    ]
    (alert,) = alerts("\n".join(lines))
    assert (alert["report"], marks(alert)) == ("value", [("500", ["200", "304"])])


def test_a_log_where_all_is_new_gets_digests_that_lose_nothing():
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioubdfgklmnprst", k=5)) for _ in range(5000)]
    lines = [" ".join(rng.sample(words, rng.randint(6, 12))) for _ in range(900)]
    found = alerts("\n".join(lines))
    assert [each["report"] for each in found] == ["new"] * 10 + ["digest"]
    assert "\n".join(each["text"] for each in found).split("\n") == lines[200:]
    assert [each["line"] for each in found[-1]["also"]] == [*range(211, 901)]


def test_one_setting_moves_every_threshold():
    events = usual()
    events[place_of(events, "sent")][2]["status"] = 404
    text = logs.text_of(events)
    assert [len(alerts(text, false_alarms=each)) for each in (0.01, 1)] == [0, 1]
    assert alerts(text, sensitivity=0.5) == []


def faulty():
    events = usual()[:900]
    events[place_of(events, "sent", 800)][2]["status"] = 503
    events[500:500] = [["WARN", "cache is 81% full", {}]] * 30
    events[300:300] = [["ERROR", "lost the lock", {}]] * 3
    return [*logs.written(events)]


@settings(max_examples=5)
@given(cuts.map(lambda places: [3 * each for each in places[:3]]))
def test_results_depend_neither_on_cuts_nor_on_restarts(tmp_path_factory, places):
    records, path = faulty(), tmp_path_factory.mktemp("state") / "watch"
    whole, scores, shown = Detector(Settings()).read(records, Reading("log")), [], []
    for part in filter(None, pieces(records, places)):
        detector, _ = saved.load(path, Settings())
        verdicts = detector.read(part, Reading("log"))
        shown += [(len(scores) + at, each.why) for at, each in verdicts.found]
        scores += verdicts.scores
        saved.save(path, detector, saved.Progress())
    assert shown == [(at, each.why) for at, each in whole.found]
    assert {each.report for _, each in whole.found} >= {"new", "flood", "value"}
    assert [each for each in scores if each > 5] == [each for each in whole.scores if each > 5]


def test_old_kinds_make_room_and_a_common_one_stays(monkeypatch):
    monkeypatch.setattr(kinds, "MOST_KINDS", 50)
    rng, detector = random.Random(0), Detector(Settings())
    for _ in range(300):
        word = "".join(rng.choices("ghijklmnop", k=12))
        last = detector.read([word, "all is well"], Reading("log"))
    assert len(detector.wording.kinds.by_words) <= 50
    assert last.scores[1] == 1 / 300


PIECES = [*"\"'\\/@=:[](){}<>.-_ \t\n\r\0", "7", "é", "名", "at ", "msg", "Jan", "INFO", '{"a":']


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_cut_without_loss_and_judged(shared_detector, text):
    records = Records()
    whole = records.feed(lines := lines_of(text)) + records.flush()
    assert "\n".join(whole) == "\n".join(lines)
    masked = masks.Masked(whole)
    for at, record in enumerate(whole):
        parts = zip(masked.shape(at).split("\0"), [*masked.values(at), ""], strict=True)
        assert "".join(fixed + value for fixed, value in parts) == record
        assert not {*masked.shape(at)} & {*"7/"}
    for at, finding in shared_detector.read(whole, Reading("log")).found:
        assert all(0 <= a <= b <= len(whole[at]) for (a, b), _ in finding.marks)


@pytest.fixture(scope="module")
def shared_detector():
    detector = Detector(Settings(sensitivity=10))
    detector.warm_up = 0
    return detector


def test_only_the_start_of_a_huge_line_is_read():
    (alert,) = alerts(logs.text_of(usual()[:300]) + "blob " + "ab cd" * 200_000)
    assert len(alert["text"]) == LONGEST_LINE + 1


def test_an_uncaught_exception_is_not_joined_to_the_line_before():
    text = ["INFO all is well", *logs.PYTHON_TRACE.split("\n"), "Done: all of it", "  indented"]
    records = Records()
    found = records.feed(text) + records.flush()
    assert found == [text[0], logs.PYTHON_TRACE, *text[-2:]]


@needs_corpora
def test_real_logs_meet_their_targets():
    command = " ".join([*FOREWORD, "watch - --all --json --only new"])
    script = CORPORA.parent / "peers" / "logs.py"
    arguments = [sys.executable, script, "foreword", "--json", "--command", command]
    figures = json.loads(subprocess.check_output(arguments, env=ENVIRONMENT))["overall"]
    assert figures["auc"] >= 0.995
    assert figures["top3"] >= 0.72
    assert figures["f1"] >= 0.91
    assert figures["alerts_caught"] == 12
