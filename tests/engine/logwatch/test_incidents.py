"""Rates, silences, numbers and sessions: each fault is one incident, and a healthy log is quiet."""

import json
import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from foreword.engine.logwatch import monitors, saved, sessions
from foreword.engine.logwatch.detector import Detector, Reading
from foreword.engine.logwatch.levels import LEVELS, level_of
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.watcher import Watcher

START = datetime(2031, 3, 3, tzinfo=UTC)
HOUR, DAY = 3600, 86400


def stamp(second):
    return f"{START + timedelta(seconds=second):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def events_of(lines, **options):
    found = []
    watcher = Watcher(Detector(Settings(**options)), found.append)
    for at in range(0, len(lines), 500):
        watcher.feed("log", lines[at : at + 500], at + 1)
        watcher.release(math.inf)
    watcher.end("log")
    watcher.finish()
    return [each for each in found if "text" in each]


def story(lines, **options):
    events = events_of(lines, **options)
    return [each.get("state", each["report"]) for each in events if each.get("state") != "ongoing"]


def service(seconds, faults=(), rate=lambda _: 1.0, seed=0):
    """A web service's lines. Each fault is its start, its end, and what it changes."""
    rng, lines = random.Random(seed), [f"{stamp(0)} INFO served status=500 took=9.0ms"]
    for second in range(seconds):
        now = {"errors": 0.002, "slow": 1, "beats": True, "traffic": 1, "free": 1, "slowed": 1}
        for start, end, change in faults:
            now |= change if start <= second < end else {}
        if now["beats"] and second % 30 == 0:
            free = now["free"] * (8000 - second / 100)
            lines.append(f"{stamp(second)} INFO heartbeat from scheduler free={free:.0f}MB")
        at = rng.expovariate(max(now["traffic"] * rate(second), 1e-9))
        while at < 1:
            ms = rng.lognormvariate(3, 0.6) * (now["slow"] if rng.random() < now["slowed"] else 1)
            took = f"{ms / 1000:.1f}s" if ms > 1000 else f"{ms:.1f}ms"
            status = 500 if rng.random() < now["errors"] else rng.choice([200] * 19 + [404])
            lines.append(f"{stamp(second + at)} INFO served status={status} took={took}")
            at += rng.expovariate(now["traffic"] * rate(second))
    return lines


FAULTS = {
    "an outage": ({"errors": 1}, "value", "error", "lines with 500"),
    "more errors": ({"errors": 0.1}, "value", "error", "lines with 500"),
    "slower": ({"slow": 6}, "value", "warning", '"took" has risen'),
    "slower, into another unit": ({"slow": 200}, "value", "warning", '"took" has risen'),
    "some time out": ({"slow": 100, "slowed": 0.2}, "value", "warning", '"took" has risen'),
    "faster": ({"slow": 0.1}, "value", "warning", '"took" has fallen'),
    "a gauge falls": ({"free": 0.05}, "value", "warning", "8"),
    "no heartbeat": ({"beats": False}, "silence", "warning", "usually one every 30 s"),
    "no traffic": ({"traffic": 0}, "silence", "warning", "a second|one every 1"),
    "less traffic": ({"traffic": 0.1}, "silence", "warning", "fallen"),
    "no line at all": ({"traffic": 0, "beats": False}, "silence", "warning", "no lines for 10"),
    "a flood": ({"traffic": 15}, "flood", "info", "lines have risen"),
}


@pytest.mark.parametrize(("change", "report", "level", "said"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_one_incident_that_recovers(change, report, level, said):
    events = events_of(service(3 * HOUR, [(2 * HOUR, 2 * HOUR + 600, change)]))
    alert, end = (each for each in events if each.get("state") != "ongoing")
    assert (alert["report"], alert["level"]) == (report, level)
    assert any(each in alert["why"] for each in said.split("|")), alert["why"]
    assert alert["usual"] != alert["now"]
    assert abs((datetime.fromisoformat(alert["time"]) - START).total_seconds() - 2 * HOUR) < 90
    assert (end["state"], end["id"], end["shown"]) == ("recovered", alert["id"], False)
    assert 600 <= (datetime.fromisoformat(end["time"]) - START).total_seconds() - 2 * HOUR < 2400


@pytest.mark.parametrize("change", [{"errors": 0.5}, {"slow": 8}, {"beats": False}], ids=str)
def test_a_fault_that_comes_again_is_reported_again_under_its_id_and_can_be_muted(change):
    lines = service(6 * HOUR, [(at * HOUR, at * HOUR + 400, change) for at in (2, 3, 5)])
    first, *later = (each["id"] for each in events_of(lines) if each["shown"])
    assert later == [first] * 2
    assert events_of(lines, muted={first}) == []


def test_an_outage_has_its_errors_their_line_and_its_latency_in_one_alert():
    lines = service(3 * HOUR, [(2 * HOUR, 2 * HOUR + 300, {"errors": 1, "slow": 0.05})])
    failing = [each for each in lines if stamp(2 * HOUR) <= each < stamp(2 * HOUR + 300)]
    lines += [f"{each[:24]} ERROR connect to upstream failed" for each in failing]
    assert story(sorted(lines))[1:] == ["recovered"]
    alert = events_of(sorted(lines))[0]
    assert {"new", "value"} <= {each["report"] for each in (alert, *alert["also"])}


def test_a_graver_line_during_an_incident_is_an_alert_of_its_own():
    lines = service(3 * HOUR, [(2 * HOUR, 3 * HOUR, {"slow": 8})])
    lines.insert(-3000, f"{lines[-3000][:24]} FATAL the disk has gone")
    assert [(e["report"], e["level"]) for e in events_of(lines) if e["shown"]] == [
        ("value", "warning"),
        ("new", "fatal"),
    ]


def office(second):
    return 0.3 if 9 <= second % DAY / HOUR < 17 else 0.002


def nightly(second):
    return 3 if 2 * HOUR <= second % DAY < 2 * HOUR + 900 else 0.1


def wave(second):
    return 0.21 + 0.2 * math.sin(second / DAY * math.tau)


@pytest.mark.parametrize("rate", [office, nightly, wave])
def test_a_daily_rhythm_is_no_incident_but_a_stop_at_noon_is(rate):
    noon = 3 * DAY + 12 * HOUR
    lines = service(noon + HOUR, [(noon, noon + 1800, {"traffic": 0})], rate)
    later = [
        each for each in events_of(lines) if each["shown"] and each["time"] > stamp(DAY + HOUR)
    ]
    assert [each["report"] for each in later] == ["silence"]
    assert abs((datetime.fromisoformat(later[0]["time"]) - START).total_seconds() - noon) < 300


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_day_is_quiet(seed):
    assert len(story(service(DAY, seed=seed))) <= 2  # One false alarm, and its end.


def test_counters_and_ids_that_grow_are_no_incident():
    lines = [
        f"{stamp(n)} INFO wrote offset={n * n} seq={n} pid={300 + n % 9000}" for n in range(20000)
    ]
    assert story(lines) == []


def test_a_live_source_is_silent_without_another_line():
    detector = Detector(Settings())
    detector.read(service(HOUR), Reading("log"))
    assert detector.wait("log", 5) == []
    (found,) = detector.wait("log", 40)
    assert (found.report, found.why[:17]) == ("silence", "no lines for 40 s")
    assert detector.wait("log", 400) == []


def test_a_log_without_times_goes_by_their_arrival():
    detector = Detector(Settings())
    for second in range(400):
        detector.read(["all is well"], Reading("log", arrived=1.9e9 + second))
    assert [each.report for each in detector.wait("log", 60)] == ["silence"]


def test_a_line_with_an_old_time_and_a_clock_that_is_set_back_are_no_silence():
    lines = service(HOUR)
    lines.insert(3000, lines[10])
    assert story(lines + service(HOUR, seed=1)) == []


def test_a_fatal_line_is_shown_during_the_warm_up():
    lines = service(60)
    lines[5:5] = [f"{stamp(5)} ERROR not yet judged", *[f"{stamp(5)} FATAL out of memory"] * 2]
    (alert,) = events_of(lines)
    assert (alert["line"], alert["level"], alert["count"]) == (7, "fatal", 2)


def test_a_new_word_in_a_place_that_has_had_three_is_shown():
    rng = random.Random(0)
    words = [rng.choice(["Started", "Stopped", "Paused"]) for _ in range(3000)]
    (alert,) = events_of([f"the worker has {each} its task" for each in [*words, "Evicted"]])
    assert (alert["line"], alert["marks"][0]["text"]) == (3001, "Evicted")


STEPS = "request received", "card authorised", "card charged", "receipt sent"
IDS = {
    "logfmt": lambda n, step: f"user=u{n % 40} req={n * 2654435761 % 2**32:08x} {step}",
    "prefix": lambda n, step: f"{step} for job_{n + 7000} on host{n % 5}",
    "uuid": lambda n, step: f"[0a{n:06x}-1111-4222-8333-444455556666] {step}",
    "json": lambda n, step: json.dumps({"msg": step, "trace_id": f"t{n}", "bytes": n % 97}),
}


def requests(form="logfmt", count=1500, faulty=None, timed=True):
    rng, lines = random.Random(0), []
    for n in range(count):
        at, declined = n, n % 10 == 3
        steps = [STEPS[0], "card declined"] if declined else STEPS
        for step in (faulty or {}).get(n, steps):
            at += rng.uniform(0, 4)
            lines.append((at, f"{stamp(at)} " * timed + IDS[form](n, step)))
    return [line for _, line in sorted(lines)]


ODD = {
    "skipped": ([STEPS[0], *STEPS[2:]], 'skipped "'),
    "never finished": (STEPS[:2], "never finished"),
    "twice": ([*STEPS[:3], *STEPS[2:]], "2 times"),
    "both ways": ([STEPS[0], "card declined", *STEPS[1:]], "which no other with"),
    "swapped": ([STEPS[0], STEPS[2], STEPS[1], STEPS[3]], "came straight after"),
}


@pytest.mark.parametrize("form", IDS)
@pytest.mark.parametrize(("steps", "said"), ODD.values(), ids=ODD)
def test_a_faulty_session_is_named(form, steps, said):
    (alert,) = events_of(requests(form, faulty={1200: steps}))
    assert (alert["report"], said in alert["why"]) == ("session", True), alert["why"]
    assert alert["session"] in IDS[form](1200, "")
    assert alert["session"] not in IDS[form](1240, "")


@pytest.mark.parametrize("timed", [True, False])
def test_sessions_that_a_logs_ends_cut_short_are_no_fault(timed):
    lines = requests(faulty={1000: STEPS[:1]}, timed=timed)
    assert story(lines[9:-9]) == ["session"]


def test_an_id_may_be_used_again(monkeypatch):
    monkeypatch.setitem(IDS, "pid", lambda n, step: f"worker[{300 + n % 1000}]: {step}")
    assert story(requests("pid", faulty={1400: STEPS[:2]})) == ["session"]


def test_a_key_that_is_given_overrides_the_one_that_would_be_found():
    lines = requests(faulty={1200: STEPS[:2]})
    assert story(lines, session="req") == ["session"]
    assert story(lines, session="order") == []


def test_many_sessions_that_fail_alike_are_a_few_alerts_and_a_digest_that_names_all():
    events = events_of(requests(faulty=dict.fromkeys(range(1200, 1240), STEPS[:2])))
    named = {part.get("session") for each in events for part in (each, *each.get("also", ()))}
    assert len(named - {None}) == 40
    assert sum(each["shown"] for each in events) <= 6


def test_sessions_and_series_stay_within_their_bounds(monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 100)
    monkeypatch.setattr(monitors, "MOST_SERIES", 256)
    detector, lines = Detector(Settings()), requests(faulty={1200: STEPS[:2]})
    found = detector.read(lines, Reading("log")).found
    assert [each.report for _, each in found] == ["session"]
    assert len(detector.sessions.open) + len(detector.sessions.ended) == 100
    for number in range(40):
        detector.read(lines[:200], Reading(f"log {number}"))
    assert 200 < len(detector.monitors.series) <= 256


def test_rates_and_sessions_depend_neither_on_cuts_nor_on_restarts(tmp_path):
    faults = [(1500, 1700, {"errors": 1}), (2000, 2400, {"beats": False, "slow": 9})]
    lines = sorted(service(2600, faults) + requests(faulty={1200: STEPS[:2]}))
    whole, found = Detector(Settings()).read(lines, Reading("log")).found, []
    for at in range(0, len(lines), size := 377):
        detector, _ = saved.load(tmp_path / "watch", Settings())
        verdicts = detector.read(lines[at : at + size], Reading("log"))
        found += [(at + index, each.why, each.state) for index, each in verdicts.found]
        saved.save(tmp_path / "watch", detector, saved.Progress())
    assert found == [(index, each.why, each.state) for index, each in whole]
    assert {"session", "value", "silence"} <= {each.report for _, each in whole}


def time_of(record):
    return Detector(Settings()).read(["café", record], Reading("log")).times[1]


TIMES = [
    "2021-03-04T05:06:07Z started",
    "2021-03-04 06:06:07,000 +0100 INFO started",
    "2021-03-04 05:06:07.000 UTC [77] LOG:  started",
    '::1 - - [04/Mar/2021:00:06:07 -0500] "GET / HTTP/1.1" 200 5',
    json.dumps({"msg": "expires " + "x" * 200, "@timestamp": "2021-03-04T10:36:07+05:30"}),
    '{"level":30,"time":1614834367000,"msg":"started"}',
    '{"timeUnixNano":"1614834367000000000","body":"started"}',
    "level=info ts=1614834367.0 msg=started",
    "1614834367 started",
]
LOCAL_TIMES = [
    "2021/03/04 05:06:07 [error] 7#7: failed",
    "[Thu Mar 04 05:06:07 2021] [notice] started",
    "Mar 4, 2021 5:06:07 AM org.Main run",
    "21/03/04 05:06:07 INFO started",
    "210304 050607 7 INFO started",
    "Mar  4 05:06:07 host cron[1]: started",
    "I0304 05:06:07.000000 1 main.go:7] started",
    "03-04 05:06:07.000 1 1 I Main: started",
]


@pytest.mark.parametrize("record", TIMES + LOCAL_TIMES)
def test_a_records_time_is_read(record):
    seconds = time_of(record)
    found = datetime.fromtimestamp(seconds, UTC if record in TIMES else None)
    assert found.timetuple()[1:6] == (3, 4, 5, 6, 7)
    assert found.year == 2021 or record in LOCAL_TIMES[-3:]


def test_an_hour_may_gain_a_digit():
    records = [f"Mar 4, 2021 {hour}:06:07 AM org.Main run" for hour in (9, 10)]
    first, second = Detector(Settings()).read(records, Reading("log")).times
    assert second - first == HOUR


def test_what_is_no_time_is_not_read_as_one():
    assert time_of("sent 1614834367 bytes in 05:06:07") == 0
    assert time_of("2021-13-45 05:06:07 odd") == 0


@pytest.mark.parametrize(
    ("record", "level"),
    [
        ("12:00 INFO the ERROR count is 0", "info"),
        ("no error here", "info"),
        ("2021/03/04 [crit] 7#7: failed", "fatal"),
        ("E0304 05:06:07 main.go:7] failed", "error"),
        ("main.c:3:1: error: expected ;", "error"),
        ('{"level":50,"msg":"x"}', "error"),
        ('{"level":4,"short_message":"x"}', "warning"),
        ('{"@l":"Fatal","@mt":"x"}', "fatal"),
        ("level=warn msg=x", "warning"),
    ],
)
def test_a_records_level_is_read(record, level):
    assert LEVELS[level_of(record)] == level


def database(seconds, slowed=1.0):
    """Commits of about half a millisecond, which take longer in the second half."""
    rng = random.Random(0)
    times = [at / 20 for at in range(20 * seconds)]
    took = [rng.lognormvariate(-0.7, 0.3) * (slowed if at > seconds / 2 else 1) for at in times]
    return [f"{stamp(at)} LOG commit took {ms:.3f} ms" for at, ms in zip(times, took, strict=True)]


@pytest.mark.parametrize(("slowed", "expected"), [(4, []), (30, ["value"])])
def test_a_tiny_time_must_move_further_than_a_busy_machine_moves_it(slowed, expected):
    assert story(database(200, slowed)) == expected


SHUTDOWN = [
    "LOG received fast shutdown request",
    "LOG aborting any active transactions",
    "FATAL terminating connection due to administrator command",
    "LOG checkpoint starting now",
    "LOG database system is shut down",
]


def test_many_new_kinds_at_once_are_one_alert_and_apart_they_are_not():
    (alert,) = events_of([*database(60), *(f"{stamp(60)} {each}" for each in SHUTDOWN)])
    assert (alert["level"], len(alert["also"])) == ("fatal", 4)
    lines = database(120)
    for place, each in enumerate(SHUTDOWN, 1):
        lines.insert(400 * place, f"{stamp(20 * place)} {each}")
    assert story(lines) == ["new"] * 5


def test_an_error_logs_first_line_joins_the_outage_in_another_log():
    found, lines = [], service(900, [(600, 660, {"errors": 1})], lambda _: 5)
    watcher = Watcher(Detector(Settings()), found.append)
    for name, each in ("access", lines), ("errors", [f"{stamp(601)} ERROR upstream has gone"]):
        watcher.feed(name, each, 1)
        watcher.end(name)
        watcher.release(0)
    assert [each["source"] for each in found if each["shown"]] == ["access"]
    assert [e["source"] for e in found if e.get("state") == "ongoing"] == ["errors"]


def test_an_id_that_serves_two_whole_sessions_is_no_fault_but_a_repeated_step_is():
    def requests(last):
        steps = [(n, each) for n in range(1500) for each in ("opened", "charged", "closed")]
        steps += [(9999, each) for each in last.split()]
        return [f"{stamp(at)} INFO order={n + 10000} {each}" for at, (n, each) in enumerate(steps)]

    assert story(requests("opened charged closed " * 2), session="order") == []
    assert story(requests("opened charged charged closed"), session="order") == ["session"]


def alerts_of(lines, **options):
    return [each for each in events_of(lines, **options) if each["shown"]]


@pytest.mark.parametrize(
    ("first", "then"), [({"errors": 0.04}, {"errors": 0.8}), ({"slow": 5}, {"slow": 500})]
)
def test_an_incident_that_gets_far_worse_is_told_again_and_recovers_once(first, then):
    events = events_of(service(6000, [(2000, 4000, first), (4000, 5000, then)], lambda _: 2))
    events = [each for each in events if each.get("state") != "ongoing"]
    assert [each.get("state") for each in events] == [None, None, "recovered"]
    assert len({each["id"] for each in events}) == 1
    assert events[1]["why"].startswith("it is worse")


def test_a_slow_drift_does_not_become_usual():
    ramp = [(at, at + 60, {"slow": 8 ** (at / HOUR / 2 - 1)}) for at in range(7200, 14400, 60)]
    (alert,) = alerts_of(service(4 * HOUR, ramp))
    assert '"took" has risen' in alert["why"]


@pytest.mark.parametrize(("lines", "gap"), [(60, 0.25), (300, 0.05)])
def test_a_batch_job_soon_becomes_usual(lines, gap):
    starts = range(2000, 6 * HOUR, 900)
    job = [f"{stamp(at + i * gap)} INFO exported an invoice" for at in starts for i in range(lines)]
    alerts = alerts_of(sorted(service(6 * HOUR, rate=lambda _: 0.5) + job))
    assert alerts[0]["report"] == "new"
    assert alerts[-1]["time"] < stamp(1.6 * HOUR)


@pytest.mark.parametrize(("ahead", "every"), [(30 * DAY, 3000), (2 * HOUR, 10)])
def test_a_wrong_date_or_another_zone_hides_no_silence(ahead, every):
    lines = [(each[:24], each) for each in service(3000, [(2400, 3000, {"beats": False})])]
    lines += [(stamp(at), f"{stamp(at + ahead)} INFO polled") for at in range(100, 3000, every)]
    (alert,) = alerts_of([line for _, line in sorted(lines)], reports=frozenset(["silence"]))
    assert "usually one every 30 s" in alert["why"]


@pytest.mark.parametrize(
    "form",
    [
        "{0:%m/%d/%Y %I:%M:%S %p} served",
        "{0:%d.%m.%Y %H:%M:%S} served",
        "[GIN] {0:%Y/%m/%d - %H:%M:%S} | served",
        "{0:%Y-%m-%d\t%H:%M:%S}\tserved",
        '{{"created_at":"2019-01-01T00:00:00Z","msg":"served","time":"{0:%Y-%m-%dT%H:%M:%S}Z"}}',
    ],
)
def test_a_records_own_time_is_its_clock(form):
    seconds = [*range(1000), *range(1300, 1400)]
    lines = [form.format(START + timedelta(seconds=each)) for each in seconds]
    assert [each["why"][:18] for each in alerts_of(lines)] == ["no lines for 5.02 "]


@pytest.mark.parametrize("form", ["duration={0:.17f}", "0/0/1/{1}/{1} 200"])
def test_long_fractions_and_haproxys_timers_are_numbers(form):
    rng = random.Random(0)
    times = [rng.lognormvariate(-3, 0.4) * (10 if at > 1000 else 1) for at in range(1200)]
    lines = [f"{stamp(at)} served {form.format(e, round(1000 * e))}" for at, e in enumerate(times)]
    assert ["has risen" in each["why"] for each in alerts_of(lines)] == [True]


def test_one_host_that_stops_is_found_in_a_central_syslog():
    lines = [
        f"{START + timedelta(seconds=at):%b %d %H:%M:%S} web0{at % 3} app[9]: served"
        for at in range(3000)
        if at < 2500 or at % 3
    ]
    assert [each["why"][:19] for each in alerts_of(lines)] == ["no lines with web00"]


def test_muting_a_nuisance_hides_no_other_trouble():
    times = [*range(5, 3000, 25), *(3000 + each / 2 for each in range(1200))]
    nuisance = [f"{stamp(at)} WARN deprecated header" for at in times]
    (flood,) = alerts_of(sorted(service(3600) + nuisance))
    muted = frozenset([flood["id"]])
    assert not alerts_of(sorted(service(3600) + nuisance), muted=muted)
    both = sorted(service(3600, [(3020, 3600, {"beats": False})]) + nuisance)
    assert [each["report"] for each in alerts_of(both, muted=muted)] == ["silence"]


def test_every_session_that_hangs_at_a_branch_is_reported():
    lines, hung = [], [900, 1200, 1500]
    names = [random.Random(at).randbytes(8).hex() for at in range(2000)]
    for at in range(2000):
        steps = ["received", "reserved", *(["paid", "shipped"] if at % 10 else ["declined"])]
        for i, step in enumerate(steps[:2] if at in hung else steps):
            lines.append(f"{stamp(at + i * 0.7)} INFO order {step} trace_id={names[at]}")
    found = [(each["session"], each["why"][:14]) for each in alerts_of(sorted(lines))]
    assert found == [(names[at], "never finished") for at in hung]
