"""The parts of a cluster that need no Ray."""

from collections import Counter
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foreword.engine.cluster.averager import Averager
from foreword.engine.cluster.outbox import Outbox
from foreword.engine.cluster.placement import server_of
from foreword.engine.cluster.sequencer import Sequencer
from foreword.engine.config.loader import Flags
from foreword.engine.core import sharing
from foreword.engine.core.checkpoint import (
    learner_from,
    open_for_predictions,
    save_learner,
    snapshot_of,
)
from foreword.engine.core.producers import Producers
from foreword.engine.storage.directory import Directory, read_state
from foreword.engine.storage.log import Record
from foreword.engine.storage.servers import folder_of
from foreword.protocol import trees
from foreword.protocol.api import Call
from foreword.protocol.errors import Refused, StorageError
from foreword.protocol.weights import restored
from tests.wire import PROSE

TINY = {"slots": 300, "width": 8, "hidden": 8, "batch": 32, "noise": 8}


def learner_of(*experts):
    config = {"experts": [*experts]} | {n: TINY for n in experts if n in ("fofe", "tfrbm")}
    return learner_from(Flags({}, config=config).settings(), None)


def take(learner, *records):
    for record in records:
        learner.run(learner.take(record))
    learner.engine.drain()


def weights_of(learner):
    shared = []
    sharing.share(learner.engine, shared.append)
    learner.engine.drain()
    return shared[0]


@pytest.mark.parametrize("servers", [2, 3, 4, 16])
def test_names_are_spread_evenly(servers):
    assert {server_of(f"web-{n}", servers) for n in range(servers)} == {*range(1, servers + 1)}
    for names in (f"{48 * n}" for n in range(4000)), (f"{n}x" for n in range(4000)):
        counts = Counter(server_of(name, servers) for name in names)
        assert min(counts.values()) > 0.75 * 4000 / servers


def test_a_name_never_moves_since_stored_streams_depend_on_it():
    assert [server_of(name, 4) for name in ("default", "s0", "s1", "ann", "é7")] == [3, 1, 2, 4, 1]


def test_overheard_text_is_counted_as_if_it_had_been_learnt():
    own, other = learner_of("kn", "cache", "fofe"), learner_of("kn", "cache", "fofe")
    records = [Record(f"s{n % 3}", PROSE[n * 500 : n * 500 + 500]) for n in range(12)]
    take(own, *records)
    take(other, *(replace(each, overheard=True) for each in records))
    tables = [snapshot_of(each)["experts"]["kn"]["rows"] for each in (own, other)]
    assert len(tables[0]) > 1000
    assert np.array_equal(*tables)
    assert own.totals == other.totals


def test_an_exchange_gives_each_word_the_same_weights_whatever_its_id():
    first, second = learner_of("kn", "fofe", "tfrbm"), learner_of("kn", "fofe", "tfrbm")
    one, two = Record("a", PROSE[:3000] + "\n"), Record("b", PROSE[3000:])
    take(first, one, replace(two, overheard=True), one)
    take(second, two, replace(one, overheard=True), two)
    averager = Averager()

    def gap(net):
        a, b = (weights_of(each)[net] for each in (first, second))
        table = next(iter(a["rows"]))
        rows = [dict(zip(e["words"], e["rows"][table], strict=True)) for e in (a, b)]
        return max(abs(rows[0][w] - rows[1][w]).max() for w in rows[0].keys() & rows[1].keys())

    before = {net: gap(net) for net in ("fofe", "tfrbm")}
    for server, learner in enumerate([first, second]):
        packed = b"".join(trees.pack(weights_of(learner)))
        take(learner, Record("-", shift=averager.exchange(server, "unknown", "x", 0.5, packed)))
    assert first.engine.alphabet.words != second.engine.alphabet.words
    assert all(gap(net) < before[net] / 100 for net in before)


def exchanged(averager, server, last, name, share, layer, **rows):
    """Return a layer's one weight after an exchange, and those of some words' rows."""
    own = {"rows": {"w": np.float32([*rows.values()]).reshape(-1, 1)}}
    own |= {"layers": {"w": np.float32([[layer]])}}
    packed = b"".join(trees.pack({"net": own | {"words": [*rows]}}))
    if shift := averager.exchange(server, last, name, share, packed):
        for kind in own:
            own[kind]["w"] += restored(trees.unpack(shift)["net"][kind]["w"])
    return pytest.approx([own["layers"]["w"].item(), *own["rows"]["w"].ravel()], abs=1e-4)


def test_the_averager_adds_progress_by_its_share_and_only_from_a_known_base():
    averager = Averager()
    assert exchanged(averager, 1, "", "a", 0, 10) == [10]
    assert exchanged(averager, 1, "a", "b", 2**-10, 18) == [11]
    assert exchanged(averager, 1, "lost", "c", 0.25, 99) == [11]


@pytest.mark.parametrize("servers", [2, 4, 8, 32])
def test_servers_that_all_find_the_same_optimum_do_not_overshoot_it(servers):
    averager = Averager()
    for server in range(servers):
        exchanged(averager, server, "", "a", 0, 0, word=0)
    joint = [
        exchanged(averager, server, "a", "a", 1 / servers, 1, word=1).expected
        for server in [*range(servers)] * 8
    ]
    assert np.max(joint) < 1.01
    assert joint[-1] == pytest.approx([1, 1], abs=0.01)


def test_an_idle_server_undoes_none_of_a_busy_ones_progress():
    averager = Averager()
    for server in 1, 2:
        assert exchanged(averager, server, "", "a", 0, 10) == [10]
    assert exchanged(averager, 1, "a", "b", 0, 10, new=0) == [10, 0]
    assert exchanged(averager, 2, "a", "b", 1, 14, new=3) == [14, 3]
    assert exchanged(averager, 1, "b", "c", 0, 10, new=0) == [14, 3]


@given(st.permutations(range(1, 9)), st.integers(0, 8))
def test_producers_know_what_was_accepted_in_any_order_and_when_joined(order, cut):
    tables = Producers({}, {}), Producers({}, {})
    for place, seq in enumerate(order[:-1]):
        tables[place < cut].add("p", seq)
    tables[0].include(tables[1].save())
    assert [seq for seq in range(1, 10) if not tables[0].has("p", seq)] == [order[-1], 9]
    assert tables[0].next("p") == order[-1]


def test_a_request_follows_the_last_that_went_to_its_server():
    sequencer = Sequencer()

    def admit(seq, server):
        return sequencer.admit(Call("feed", producer="p", seq=seq), server)

    calls = [admit(1, 1), admit(2, 2), admit(3, 1), admit(4, 2)]
    assert [each.after for each in calls] == [0, 0, 1, 2]
    with pytest.raises(Refused, match="next seq is 5"):
        admit(6, 1)
    for call, accepted in zip(calls, [False, True, False, True], strict=True):
        sequencer.settle(call, 2 - call.seq % 2, accepted)
    with pytest.raises(Refused, match="next seq is 1"):
        admit(5, 1)
    again = [admit(1, 1), admit(2, 2), admit(3, 1), admit(5, 1)]
    assert [(e.after, e.repeated) for e in again] == [(0, False), (0, True), (1, False), (3, False)]


def test_the_outbox_keeps_a_record_until_every_other_server_has_it_on_disk():
    (outbox := Outbox()).open([2, 3], [(40, b"a"), (41, b"b")], 7)
    outbox.add(45, b"c")
    outbox.close()
    assert msgpack.unpackb(outbox.fetch(2, 7, 7)) == [[b"c"], False, True]
    assert outbox.needed_from == 40
    assert msgpack.unpackb(outbox.fetch(3, 6, 6))[0] == [b"b", b"c"]
    assert (outbox.needed_from, outbox.size) == (41, 2)
    assert [msgpack.unpackb(outbox.fetch(3, have, 0))[0] for have in (5, 9)] == [None, None]


@pytest.fixture
def state(tmp_path):
    """Server 2 has accepted three lines, of which server 1 has heard one."""
    records = [Record("b", f"line {n}\n", server=2, serial=n) for n in (1, 2, 3)]
    logs = [replace(records[0], overheard=True)], records
    for server, log in enumerate(logs, 1):
        with Directory(folder_of(tmp_path, server)) as directory:
            save_learner(learner_of("kn"), directory)
            for record in log:
                directory.append(record)
    return tmp_path


def test_a_clusters_state_reads_as_one_and_becomes_one_when_written(state):
    assert open_for_predictions(read_state(state, whole=False)).totals.tokens == 3
    assert open_for_predictions(read_state(state)).totals.tokens == 9
    with Directory(state) as directory:
        with Directory(folder_of(state, 2)), pytest.raises(StorageError, match="in use"):
            directory.recover()
        directory.recover()
    assert not (state / "servers").exists()
    assert open_for_predictions(read_state(state)).totals.tokens == 9


def test_a_gap_in_another_servers_log_is_not_passed_over(state):
    with Directory(folder_of(state, 2)) as directory:
        directory.recover_own()
        directory.append(Record("b", "later\n", server=2, serial=5))
    with pytest.raises(StorageError, match="has lost records"):
        read_state(state)


def test_logs_that_another_server_needs_outlive_their_snapshots(tmp_path):
    learner = learner_of("kn")
    with Directory(tmp_path) as directory:
        directory.needed_from = 15
        for learner.totals.records in 0, 10, 20, 30, 40:
            save_learner(learner, directory)
    assert [int(each.name[4:]) for each in sorted(tmp_path.glob("log-*"))] == [10, 20, 30, 40]
