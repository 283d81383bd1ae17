from contextlib import closing

import numpy as np
import psutil
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword.engine.coordinator import Engine
from foreword.engine.remote import RemoteHost
from foreword.engine.settings import Settings
from foreword.engine.tokenise import Tokens
from foreword.protocol import sockets
from foreword.protocol.errors import WorkerError
from foreword.protocol.messages import Failed, Read, Setup, encode
from tests.support import cuts, pieces, zipf

seeds = st.integers(0, 999)


def text(seed, length=420):
    return ["\n" if word == 1 else f"w{word}" for word in zipf(seed, length)]


def read(engine, messages, learn=True, stream=0):
    scored = engine.read([Tokens(words, 0) for words in messages], learn, stream)
    return np.vstack([np.column_stack([s.mixture, s.experts, s.weights]) for s in scored])


def scores(messages, in_process=True, **options):
    with Engine(Settings(**options), "cpu", in_process) as engine:
        return read(engine, messages)


@settings(max_examples=8)
@given(seeds, st.booleans(), st.booleans())
def test_the_mixture_and_each_expert_sum_to_one(seed, pretokenized, closed):
    vocabulary = tuple(f"w{i}" for i in range(2, 12)) if closed else None
    options = Settings(pretokenized=pretokenized, vocabulary=vocabulary)
    with Engine(options, "cpu", in_process=True) as engine:
        for message in [], text(seed), text(seed + 1, 7):
            read(engine, [message])
            mixed = engine.predict()
            assert_allclose([mixed.mixture.sum(), *mixed.probs.sum(axis=0)], 1, rtol=1e-5)
            assert_allclose(mixed.weights.sum(), 1)
            line_end = [*np.log([mixed.mixture[1], *mixed.probs[1]]), *mixed.weights[0]]
            assert_allclose(read(engine, [["\n"]])[0], line_end, atol=1e-4)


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
    with Engine(Settings(), "cpu", in_process=True) as engine:
        read(engine, [text(0)])
        words = [*text(1), "unheard"]
        alone, first = read(engine, [words], False, 1), read(engine, [words[:99]], False, 2)
        read(engine, [text(2)], False, 3)
        assert_array_equal(np.vstack([first, read(engine, [words[99:]], False, 2)]), alone)


def test_a_worker_that_fails_says_why():
    with closing(RemoteHost(Setup("no such model", "cpu", 0, 2))) as host:
        with pytest.raises(WorkerError, match=r"worker failed: KeyError\('no such model'\)"):
            host.wait_ready()
        host._process.wait()
        with pytest.raises(WorkerError, match="exited with 1"):
            host.submit(Read(0, np.int32([1]), True)), host.collect()


def test_only_the_worker_is_heard():
    with closing(RemoteHost(Setup("fofe", "cpu", 0, 2))) as host:
        endpoint = host._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        with sockets.connect(endpoint, b"stranger") as stranger:
            stranger.send(encode(Failed("not the worker")))
            assert host.wait_ready() == "cpu"
            assert not stranger.poll(50)
