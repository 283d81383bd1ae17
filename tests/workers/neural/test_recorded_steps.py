"""The presets' steps as CUDA graphs, on the emulator."""

import gc
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from foreword.engine.config.loader import PRESETS, Flags
from foreword.protocol import trees
from foreword.protocol.expert import ExpertContext, TokenBatch
from foreword.protocol.messages import TrainBatch, no_tags
from foreword.workers.devices import cuda, graph
from foreword.workers.devices.cpu import Cpu
from foreword.workers.neural import whitening
from foreword.workers.neural.factory import build
from foreword.workers.neural.settings import reach
from tests.emulator import cupy as stand_in
from tests.support import VARIANTS, learn_one, read_one, tiny_expert, zipf

BATCH = 8
SIZES = {"slots": 12, "width": 6, "hidden": 5, "cells": 4, "noise": 4, "echo": 9, "batch": BATCH}
SIZES |= {"head": 3, "middle": 6, "memory": 4096}


def shrunk(recipe):
    return recipe | {key: min(recipe[key], most) for key, most in SIZES.items() if key in recipe}


RECIPES = {
    f"{preset} {name}": shrunk(recipe)
    for preset in PRESETS
    for name, recipe in Flags({}, preset=preset).settings().neural.items()
}


def expert_of(name, device):
    return build(RECIPES[name], ExpertContext(name, known=2), device)


def messages():
    """Whole batches and pieces, of up to six streams at a time. Some runs are empty."""
    cuts = [[8], [8], [3], [1, 0, 4], [1, 1, 2, 1, 2, 1], [2, 3], [6, 5], [4, 4], [16]]
    ids, start = zipf(0, 36 * BATCH), 0  # More than the whitener's period, and the RBM's.
    for turn, lengths in enumerate(cycle(cuts)):
        if start + sum(lengths) > len(ids):
            return
        streams = (turn + np.arange(len(lengths)) * 2) % 6
        yield TokenBatch(streams, np.int32(lengths), ids[start : (start := start + sum(lengths))])


def packed(expert):
    return b"".join(trees.pack(expert.save()))


def reopened(expert, make):
    (fresh := make()).load(trees.unpack(packed(expert)))
    return fresh


def launches(work):
    """Return the result of some work, how many graphs it launched, and how much else."""
    graphs, others = stand_in.graph_launches, stand_in.launches
    result = work()
    graphs = stand_in.graph_launches - graphs
    return result, graphs, stand_in.launches - others - graphs


@pytest.fixture(scope="module", params=RECIPES)
def undisturbed(request, emulated):
    """What an expert of a preset gave and launched for each message, and how it ended."""
    expert, before = expert_of(request.param, emulated), set(stand_in.graphs)
    steps = [launches(partial(expert.score, message, True)) for message in messages()]
    state = packed(expert)
    unlearnt = launches(partial(read_one, expert, 0, np.int32([2, 3, 1]), learn=False))
    forms = len(set(stand_in.graphs) - before)
    return SimpleNamespace(
        name=request.param, steps=steps, state=state, unlearnt=unlearnt, forms=forms
    )


def test_each_piece_of_a_presets_batch_is_one_graph(undisturbed):
    read = dearer = 0
    for turn, (scores, graphs, others) in enumerate(undisturbed.steps):
        pieces = -(-(read % BATCH + len(scores.probs)) // BATCH)
        read += len(scores.probs)
        if turn >= 9:  # Each form has had its first step, and each stream has its row.
            assert graphs == pieces
            dearer += others > 3 * pieces + (pieces > 1)  # Three copies, and a join.
    steps = read // BATCH * (1 + RECIPES[undisturbed.name]["rehearsals"])
    assert dearer <= steps // whitening.PERIOD, "only a new whitening matrix should need more"
    assert undisturbed.unlearnt[1:] == (1, 3)
    assert undisturbed.forms == 3


def test_a_preset_scores_as_on_the_cpu(undisturbed):
    cpu = expert_of(undisturbed.name, Cpu())
    for message, (found, *_) in zip(messages(), undisturbed.steps, strict=True):
        expected = cpu.score(message, True)
        assert_allclose(found.probs, expected.probs, 5e-3)
        assert_allclose(found.signals, expected.signals, atol=5e-3)


def test_a_preset_runs_again_to_the_bit_with_recoveries_and_other_orders(emulated, undisturbed):
    make = partial(expert_of, undisturbed.name, emulated)
    expert = make()
    for turn, message in enumerate(messages()):
        assert_array_equal(expert.score(message, True).probs, undisturbed.steps[turn][0].probs)
        if turn in (10, 14, 29):  # The last two are in the middle of a batch.
            expert = reopened(expert, make)
    assert packed(expert) == undisturbed.state


class Atomic(cuda.Cuda):
    """Adds each gradient to its row whenever its block happens to run."""

    SOURCE = """
    extern "C" __global__ void add(float* out, const int* index, const float* shares,
                                   const float* rows, int positions, int parts, int width) {
        const int t = blockIdx.x, j = blockIdx.y;
        for (int d = threadIdx.x; d < width; d += BLOCK)
            for (int k = 0; k < parts; k++)
                atomicAdd(out + index[t * positions + j] * width + d,
                          shares[k * positions + j] * rows[(t * parts + k) * width + d]);
    }"""

    def spread(self, out, index, shares, rows):
        self._launch("add", index.shape, out, index, shares, rows, index.shape[1], *rows.shape[1:])


def test_shuffled_threads_show_up_a_kernel_that_adds_in_no_fixed_order(emulated, monkeypatch):
    assert "atomicAdd" not in cuda.SOURCE
    monkeypatch.setattr(cuda, "SOURCE", cuda.SOURCE + Atomic.SOURCE)
    first, second = (expert_of("fast fofe", Atomic(emulated.xp)) for _ in range(2))
    assert_allclose(*(learn_one(each, zipf(0, 40)).probs for each in (first, second)), 1e-4)
    assert packed(first) != packed(second)


@pytest.mark.parametrize("words", [1, 3, 500])
def test_rows_that_span_many_chunks_are_summed_in_one_order(emulated, words):
    rng = np.random.default_rng(0)
    index, shares = rng.integers(words, size=(70, 9), dtype=np.int32), np.ones((2, 9), np.float32)
    rows, sums = rng.random((70, 2, 3), np.float32), []
    for device in emulated, emulated, Cpu():
        out = device.xp.ones((words, 3), np.float32)
        device.spread(out, *map(device.upload, (index, shares, rows)))
        sums.append(device.download(out))
    assert_array_equal(sums[0], sums[1])
    assert_allclose(sums[0], sums[2], 1e-5)


def test_scores_on_a_gpu_do_not_depend_on_how_the_text_is_cut(emulated):
    whole, cut = (expert_of("balanced tfrbm", emulated) for _ in range(2))
    ids = zipf(0, 64)
    pieces = [learn_one(cut, each).probs for each in np.array_split(ids, 13)]
    assert_array_equal(np.vstack(pieces), learn_one(whole, ids).probs)


def test_loading_into_a_running_expert_leaves_no_graph_on_the_old_arrays(emulated):
    expert, (first, second) = expert_of("balanced tfrbm", emulated), np.split(zipf(0, 86), 2)
    learn_one(expert, first)
    saved, expected = packed(expert), learn_one(expert, second).probs
    expert.load(trees.unpack(saved))
    assert_array_equal(learn_one(expert, second).probs, expected)


@pytest.mark.parametrize("variant", ["fofe rehearsing", "tfrbm gated, split twice"])
def test_training_in_passes_is_a_graph_a_step_and_trains_the_gates(emulated, variant):
    name, changes = VARIANTS[variant]
    ids, found = zipf(0, 100), []
    width = 1 + reach({"model": "rnn", "window": 24})
    grams = np.lib.stride_tricks.sliding_window_view(ids, width)[:43, ::-1].ravel()
    for device in Cpu(), emulated:
        expert = tiny_expert(name, device=device, **changes)
        expert.count_only(TokenBatch.of(0, ids))
        for rate in 1.0, 0.7, 0.4:
            request = TrainBatch(43, grams, no_tags(), rate, 0.1, 0.004)
            graphs = launches(partial(expert.train_batch, request))[1]
        found.append(learn_one(reopened(expert, partial(tiny_expert, name, **changes)), ids).probs)
    assert graphs == 6
    assert_allclose(*found, 5e-3)


def held():
    stand_in.get_default_memory_pool().free_all_blocks()
    return stand_in.allocated


def test_a_hundred_rebuilds_leave_memory_flat(emulated, stack):
    def used(tokens):
        expert = expert_of("fast fofe", cuda.Cuda(emulated.xp))
        assert launches(partial(learn_one, expert, zipf(0, tokens)))[1]
        return expert

    gc.collect()
    gc.disable()  # Nothing may wait for a collection, which the size of the host's heap sets off.
    stack.callback(gc.enable)
    start, expert, sizes = held(), used(3 * BATCH), []
    for _ in range(100):
        expert = used(2 * BATCH + 1 + len(sizes) % 2 * BATCH)  # The old one outlives this call.
        sizes.append(held())
    assert sizes[-2:] == sizes[2:4]
    expert = used(3 * BATCH)
    del expert
    assert held() <= start


def test_graphs_of_states_that_have_moved_are_dropped(emulated):
    expert, before = expert_of("fast fofe", emulated), set(stand_in.graphs)
    cpu, sizes = expert_of("fast fofe", Cpu()), []
    for turn, ids in enumerate(np.split(zipf(0, 20 * BATCH), 20)):
        streams = np.array([0, *range(7 * turn + 1, 7 * turn + 8)])
        message = TokenBatch(streams, np.ones(BATCH, np.int32), ids)
        assert_allclose(expert.score(message, True).probs, cpu.score(message, True).probs, 5e-3)
        sizes.append(len(set(stand_in.graphs) - before))
    assert max(sizes) == 1


def test_only_so_many_forms_are_kept(emulated):
    recorder, before = emulated.recorder(), set(stand_in.graphs)

    def step(size):
        return emulated.on_host(lambda: [np.ones(size, np.float32)])[0] * 2

    for size in np.arange(1, 2 * graph.MAX_FORMS).repeat(2):
        assert emulated.download(recorder.run(size, partial(step, size))).tolist() == [2] * size
    assert len(set(stand_in.graphs) - before) == graph.MAX_FORMS


@pytest.mark.parametrize("read", [3, 43])
def test_a_state_passes_through_a_gpu_in_the_middle_of_a_batch(emulated, read):
    """After three tokens, the CPU has nothing for the split's gates to learn."""
    cpu, ids = expert_of("balanced fofe", Cpu()), zipf(0, 70)
    learn_one(cpu, ids[:read])
    gpu = reopened(cpu, partial(expert_of, "balanced fofe", emulated))
    back = reopened(gpu, partial(expert_of, "balanced fofe", Cpu()))
    assert_allclose(*(learn_one(each, ids[read:]).probs for each in (back, cpu)), 1e-4)
