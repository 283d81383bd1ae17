"""Scores any number of tokens kernel by kernel, with no more work than they need."""

from collections.abc import Sequence

import numpy as np

from foreword.protocol.messages import Ids
from foreword.workers.devices.base import Array, Device
from foreword.workers.neural import context_cache
from foreword.workers.neural.net import Net
from foreword.workers.neural.split_softmax import Split
from foreword.workers.stream_table import RowRuns


def stacked(device: Device, parts: Sequence[Array]) -> Array:
    """Join arrays' rows. A single array is returned as it is."""
    return parts[0] if len(parts) == 1 else device.xp.concatenate(parts)


def advance(net: Net, runs: RowRuns, grams: Ids) -> tuple[Array, Array]:
    """Advance the running states. Return the tokens' inputs and their slots."""
    placed, running = net.device.upload(grams), net.states.running(runs)
    return net.model.advance(running, placed[:, 1:], placed[:, 0]), placed[:, 0]


def summarise(
    net: Net, query: Array, targets: Array, runs: RowRuns, slots: Ids
) -> tuple[Array, Split | None]:
    """Return `softmax_summary`'s columns, then any of `echoes`. Advances the echoes."""
    logits, split = None, None
    if parts := net.active_split:
        summary = (split := parts.score(query, net.bias, slots)).summary
    else:
        logits = net.model.logits_of(query, slice(0, net.shortlist.size))
        summary = net.device.softmax_summary(logits, net.bias, targets)
    if net.schedule.echo:
        echoes = _echoes(net, query, logits, summary[:, 3], runs, slots)
        summary = net.device.xp.concatenate([summary, echoes], axis=1)
    return summary, split


def _echoes(
    net: Net, query: Array, logits: Array, log_totals: Array, runs: RowRuns, slots: Ids
) -> Array:
    """Sum the echoes' weights. Without `logits` for all slots, their words' are worked out."""
    device, bias = net.device, net.model.tables["bias"].values[:, 0]
    places, history = net.states.hear(runs, slots)
    rows: Array = slice(0, len(net.prior.logs))
    if logits is None:
        numbers = np.zeros(len(net.prior.logs) + 1, np.int32)  # The last is NOTHING's.
        numbers[history] = 1
        heard = np.flatnonzero(numbers[:-1]).astype(np.int32)
        numbers[heard], numbers[-1] = np.arange(len(heard)), context_cache.NOTHING
        history, rows = numbers[history], device.upload(heard)
        logits = net.model.logits_of(query, rows)
    placed = device.upload(np.concatenate([places, history]))
    recent = placed[len(slots) :], placed[: len(slots)], net.fading, context_cache.POWER
    return device.echoes(logits, bias[rows], log_totals, *recent)
