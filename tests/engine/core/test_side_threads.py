"""Large reads in threads: the same results as without, and the same ways of failing."""

import gc
import os
import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
import zmq
from numpy.testing import assert_array_equal

from foreword import Model
from foreword.engine.alphabets.spelling import Speller
from foreword.engine.config.settings import Settings
from foreword.engine.core import side_threads
from foreword.engine.core.batcher import Keep
from foreword.engine.core.checkpoint import learner_from
from foreword.engine.core.engine import Engine
from foreword.engine.core.mixer import Mixer
from foreword.engine.core.side_threads import LARGE
from foreword.engine.core.stream import Stream
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.experts.cache import Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol import trees
from tests.support import wait_until

COUNTS = Settings(("kn", "counts", "cache"))
TINY = {"slots": 64, "width": 8, "hidden": 8, "noise": 8}
WITH_NET = Settings(("kn", "cache", "fofe"), recipes={"fofe": TINY})
STAGES = {
    "kn": (KneserNey, "score"),
    "cache": (Cache, "score"),
    "mixer": (Mixer, "read"),
    "speller": (Speller, "read"),
}


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    """Give the machine eight cores, and return a function that changes that."""

    def have(count):
        monkeypatch.setattr(side_threads, "cores", lambda: count)

    have(8)
    return have


@pytest.fixture
def aside(monkeypatch):
    """The stages that have run outside the main thread."""
    seen = set()

    def watched(name, method):
        def call(*args, **options):
            if threading.current_thread() is not threading.main_thread():
                seen.add(name)
            return method(*args, **options)

        return call

    for name, (owner, method) in STAGES.items():
        monkeypatch.setattr(owner, method, watched(name, getattr(owner, method)))
    return seen


def words(seed, length=LARGE):
    """Each seed has rare words of its own, of several widths."""
    ranks = np.random.default_rng(seed).zipf(1.15, length).tolist()
    return ["\n" if rank == 2 else f"w{rank}" if rank < 9 else f"w{rank}x{seed}" for rank in ranks]


def queued(engine, reads=4):
    return [Stream(engine, 0).read(words(seed), Keep.ALL) for seed in range(reads)]


def mixtures(pending):
    return np.concatenate([each.result().mixture for each in pending])


def history(settings, seed):
    """Return all that an engine says to large reads with every other kind of call between them."""
    engine, heard, rng = Engine(settings), [], np.random.default_rng(seed)

    def hear(result):
        assert threading.current_thread() is threading.main_thread()
        heard.append(result)

    def read(stream, tokens, keep):
        stream.read(tokens, keep).then(
            lambda each: hear([e.tobytes() for e in vars(each).values()])
        )

    def save():
        engine.save(lambda tree: hear(b"".join(trees.pack(tree))), lend=bool(rng.integers(2)))()

    for step in range(24):
        stream = Stream(engine, int(rng.integers(3)))
        read(stream, words(step, int(rng.integers(LARGE, 2 * LARGE))), Keep.ALL)
        match step % 12:
            case 1:
                stream.predict(5).then(lambda each: hear(each.probs.tobytes()))
            case 3:
                read(fork := stream.fork(), words(step), Keep.STREAM)
                fork.close()
            case 5:
                read(stream, words(step + 300, 40), Keep.ALL)
            case 7:
                save()
            case 8:
                stream.count_only(words(step + 200, 50), ())
            case 9:
                stream.read(words(step + 100), Keep.ALL, spelt=False)
            case 10:
                assert engine.word_counts().tolist() == engine.experts.caches.counts.tolist()
        if rng.integers(2):
            engine.wait(int(rng.integers(1, 4)))
    save()
    engine.drain()
    return heard


@pytest.mark.parametrize(
    "settings",
    [COUNTS, replace(COUNTS, memory=10**6, half_life=40_000), WITH_NET],
    ids=["counts", "evicting", "with a net"],
)
def test_threads_change_no_bit_of_any_result_or_state(cores, aside, settings):
    cores(1)
    alone = history(settings, 0)
    assert not aside
    cores(8)
    assert history(settings, 0) == alone
    assert aside == {*STAGES}


@pytest.mark.parametrize("batch", [100, LARGE, 4096])
def test_split_text_gives_the_same_scores_in_batches(batch):
    def run(batch):
        learner, passages = learner_from(replace(COUNTS, pretokenized=True), None), []
        learner.engine.batch, text = batch, " ".join(words(0, 12_000)).replace("w1", "wé")
        learner.run(learner.read(learner.stream("a"), text + "\n", (), passages.append))
        learner.engine.drain()
        return np.concatenate([each.scored.mixture for each in passages])

    assert_array_equal(run(batch), run(None))


def test_small_reads_stay_in_the_engines_thread(aside):
    engine = Engine(COUNTS)
    mixtures([Stream(engine, 0).read(words(seed, LARGE - 1), Keep.ALL) for seed in range(3)])
    assert not aside


def test_threads_need_a_core_that_no_worker_has(cores, aside):
    scores = []
    for count, stages in (2, set()), (3, {*STAGES}):
        cores(count)
        with closing(Supervisor("cpu")) as supervisor:
            scores.append(mixtures(queued(Engine(WITH_NET, supervisor))))
        assert aside == stages
    assert_array_equal(*scores)


def test_a_late_worker_is_covered_for_and_leaves_no_trace():
    def run(pause):
        with closing(Supervisor("cpu", timeout=60)) as supervisor:
            engine = Engine(WITH_NET, supervisor)
            worker, before = psutil.Process(supervisor.status()["fofe"]["pid"]), queued(engine)
            engine.wait(0)
            if pause:
                worker.suspend()
                engine.experts.hosts["fofe"].give_up_waiting()
            during = queued(engine)
            engine.wait(0)
            assert all(each.result().weights[:, -1].any() != pause for each in during)
            worker.resume()
            engine.drain()
            return mixtures(before + queued(engine))

    assert_array_equal(run(True), run(False))


def test_a_thread_wakes_a_loop_that_waits_for_sockets():
    with closing(Supervisor("cpu")) as supervisor:
        engine = Engine(COUNTS, supervisor)
        queued(engine)
        while engine.in_flight:
            assert zmq.zmq_poll([(each, zmq.POLLIN) for each in supervisor.sockets], 60_000)
            engine.pump()


@pytest.mark.parametrize("stage", STAGES)
def test_an_error_reaches_the_engine_and_stops_its_stage(monkeypatch, stage):
    engine, calls = Engine(COUNTS), []

    def fail(*_):
        calls.append(threading.current_thread())
        raise MemoryError

    monkeypatch.setattr(*STAGES[stage], fail)
    queued(engine)
    for _ in range(2):
        with pytest.raises(MemoryError):
            engine.drain()
    # The other stages go on, and must not reach what the next test patches.
    futures.wait(call for each in engine.threads._threads for call, _ in each.calls)
    (thread,) = calls
    assert thread is not threading.main_thread()


def test_it_goes_on_without_a_thread_that_cannot_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    expected = mixtures(queued(Engine(COUNTS)))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_array_equal(mixtures(queued(Engine(COUNTS))), expected)


def test_work_in_hand_comes_first_if_the_threads_take_no_more(monkeypatch):
    def refuse(*_):
        raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    def run(change):
        before = queued(engine := Engine(COUNTS))
        change()
        return mixtures(before + queued(engine))

    expected = run(lambda: None)
    assert_array_equal(
        run(lambda: monkeypatch.setattr(ThreadPoolExecutor, "submit", refuse)), expected
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_starts_threads_of_its_own():
    stream, (ours, theirs) = Model(experts=COUNTS.experts).stream(), os.pipe()
    stream.read(words(0))
    if not (child := os.fork()):
        try:
            os.write(theirs, stream.read(words(1))[-9:].tobytes())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours, "rb") as pipe:
        assert pipe.read() == stream.read(words(1))[-9:].tobytes()
    os.waitpid(child, 0)


def test_the_threads_end_with_their_engine():
    before = {*threading.enumerate()}
    mixtures(queued(engine := Engine(COUNTS)))
    started = {*threading.enumerate()} - before
    assert len(started) == len(STAGES)
    del engine
    wait_until(lambda: gc.collect() >= 0 and not any(each.is_alive() for each in started))
