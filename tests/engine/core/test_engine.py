from contextlib import closing, contextmanager

import numpy as np
import psutil
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword import __version__
from foreword.engine.config.settings import Settings
from foreword.engine.core import remote_host
from foreword.engine.core import supervisor as supervisor_module
from foreword.engine.core.batcher import Keep
from foreword.engine.core.engine import Engine
from foreword.engine.core.stream import Stream
from foreword.engine.core.supervisor import Supervisor
from foreword.protocol.errors import WorkerError
from foreword.protocol.messages import Failed, Hello, Setup, encode
from foreword.protocol.sockets import Link
from tests.support import cuts, pieces, wait_until, zipf

PLAIN = "kn", "cache", "fofe", "tfrbm"
seeds = st.integers(0, 999)


def text(seed, length=420):
    return ["\n" if word == 1 else f"w{word}" for word in zipf(seed, length)]


def table(scored):
    return np.vstack([np.column_stack([s.mixture, s.experts, s.weights]) for s in scored])


def read(engine, messages, learn=True, stream=0):
    scored = []
    for words in messages:
        Stream(engine, stream).read(words, Keep.ALL if learn else Keep.CONTEXT).then(scored.append)
    engine.flush()
    engine.wait(in_flight=0)
    return table(scored)


def predict(engine):
    return Stream(engine, 0).predict(None).result()


@contextmanager
def opened(options=None, in_process=True):
    with closing(Supervisor("cpu")) as supervisor:
        yield Engine(options or Settings(PLAIN), None if in_process else supervisor)


def scores(messages, in_process=True, **options):
    with opened(Settings(**{"experts": PLAIN} | options), in_process) as engine:
        return read(engine, messages)


@settings(max_examples=8)
@given(seeds, st.booleans(), st.booleans())
def test_the_mixture_sums_to_one(seed, pretokenized, closed):
    vocabulary = tuple(f"w{i}" for i in range(2, 12)) if closed else None
    options = Settings(PLAIN, pretokenized=pretokenized, vocabulary=vocabulary)
    with opened(options) as engine:
        for message in [], text(seed), text(seed + 1, 7):
            read(engine, [message])
            mixed = predict(engine)
            assert_allclose(mixed.probs.sum(), 1, rtol=1e-5)
            assert_allclose(mixed.weights.sum(), 1)
            line_end = [np.log(mixed.probs[1]), *mixed.weights]
            assert_allclose(read(engine, [["\n"]])[0, [0, 5, 6, 7, 8]], line_end, atol=1e-4)


@settings(max_examples=10)
@given(seeds, cuts, st.integers(1, 419))
def test_scores_depend_neither_on_messages_nor_on_later_text(seed, places, place):
    words = text(seed)
    whole = scores([words])
    assert_array_equal(scores(pieces(words, places)), whole)
    assert_array_equal(scores([words[:place] + text(seed + 1)])[:place], whole[:place])


def test_workers_behind_sockets_give_the_same_scores_and_are_stopped():
    words = text(0, 1500)
    remote = scores(pieces(words, range(0, 1500, 90)), in_process=False)
    assert psutil.Process().children() == []
    assert_array_equal(remote, scores([words], in_process=False))
    assert_allclose(remote[:400], scores([words])[:400], atol=1e-3)  # BLAS has more threads here.


def test_the_seed_matters_and_the_order_of_experts_does_not():
    words = [text(0)]
    first = scores(words, experts=("kn", "fofe"))
    assert_array_equal(scores(words, experts=("fofe", "kn", "kn")), first)
    assert scores(words, experts=("kn", "fofe"), seed=1)[-1, 2] != first[-1, 2]


def test_frozen_streams_are_independent_and_change_nothing():
    with opened() as engine:
        read(engine, [text(0)])
        words = [*text(1), "unheard"]
        alone, first = read(engine, [words], False, 1), read(engine, [words[:99]], False, 2)
        read(engine, [text(2)], False, 3)
        assert_array_equal(np.vstack([first, read(engine, [words[99:]], False, 2)]), alone)


@settings(max_examples=5)
@given(seeds, cuts, st.sampled_from([7, 128]))
def test_gathering_streams_into_batches_changes_no_bit(seed, places, batch):
    def run(batch):
        with opened() as engine:
            engine.batch, scored = batch, []
            for i, words in enumerate(pieces(text(seed), places)):
                Stream(engine, i % 3).read(words, Keep.CONTEXT if i == 4 else Keep.ALL).then(
                    scored.append
                )
            engine.drain()
            return table(scored)

    assert_array_equal(run(batch), run(None))


def test_a_hung_worker_is_replaced_and_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(remote_host, "CHECKPOINT", 500)
    options, messages = Settings(experts=("kn", "fofe")), [text(i, 200) for i in range(9)]
    with closing(Supervisor("cpu", timeout=4)) as supervisor:
        engine = Engine(options, supervisor)
        before = read(engine, messages[:4])
        psutil.Process(supervisor.status()["fofe"]["pid"]).suspend()
        during = read(engine, messages[4:6])
        engine.drain()
        after = read(engine, messages[6:])
        assert (supervisor.status()["fofe"]["state"], supervisor.status()["fofe"]["restarts"]) == (
            "ready",
            1,
        )
    calm = scores(messages, in_process=False, experts=options.experts)
    assert_array_equal(np.vstack([before, after]), np.vstack([calm[:800], calm[1200:]]))
    kn = calm[800:1200, 1:2]
    assert_allclose(during, np.hstack([kn, kn, np.tile([np.nan, 1, 0], (400, 1))]))


@pytest.mark.parametrize("timeout", [None, 10], ids=["replay", "serve"])
def test_a_worker_that_cannot_start_says_why(monkeypatch, timeout):
    monkeypatch.setattr(supervisor_module, "ATTEMPTS", 2)
    with closing(Supervisor("cpu", timeout)) as supervisor:
        supervisor.add(Setup("x", '{"model": "lbl"}', 0, 2, b"no state"))
        with pytest.raises(WorkerError, match=r"worker failed: ValueError\('not a tree'\)"):
            wait_until(supervisor.attend)


def test_only_the_worker_is_heard():
    with closing(Supervisor("cpu")) as supervisor:
        endpoint = supervisor.sockets[0].getsockopt_string(zmq.LAST_ENDPOINT)
        with Link(zmq.DEALER, endpoint, None, b"stranger") as stranger:
            stranger.send(encode(Hello(__version__, "fofe")))
            stranger.send(encode(Failed("not the worker")))
            assert read(Engine(Settings(experts=("fofe",)), supervisor), [["a"]])[0, 2] == 1
            assert not stranger.socket.poll(50)


def test_a_forecast_without_caches_still_has_an_echo_of_its_context():
    with opened(Settings(experts=("cache", "fofe"), recipes={"fofe": {"echo": 50}})) as engine:
        read(engine, [text(0, 3000)])
        heard, rare = [], engine.vocabulary.words[-1]
        for caches in True, False:
            Stream(engine, 7).predict(None, [rare] * 9 + ["w2"] * 6, caches=caches).then(
                heard.append
            )
        engine.drain()
    assert (heard[1].weights.tolist()[0], heard[1].probs.sum()) == (0, pytest.approx(1))
    alone = Settings(experts=("fofe",), recipes={"fofe": {}})
    with opened(alone) as engine:
        read(engine, [text(0, 3000)])
        Stream(engine, 7).predict(None, [rare] * 9 + ["w2"] * 6).then(heard.append)
        engine.drain()
    assert heard[1].probs[-1] > 2 * heard[2].probs[-1]


@pytest.mark.parametrize("asked", [0, 1], ids=["its stream", "another"])
def test_a_prediction_has_just_the_words_that_came_before_it(asked):
    with opened() as engine:
        engine.batch = 100
        Stream(engine, 0).read(["one", "two", "one"], Keep.ALL)
        pending = Stream(engine, asked).predict(None, ["two"])
        Stream(engine, 0).read(["three"], Keep.ALL)
        forecast = pending.result()
    assert (len(forecast.probs), forecast.probs.sum()) == (2 if asked else 4, pytest.approx(1))
