"""The CPU device: numpy arrays and numba kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foreword.protocol.messages import Floats, Ids
from foreword.workers.devices.base import HostWork, Loss, Running
from foreword.workers.kernels import loops, tiles

_flat = np.ascontiguousarray
_TALL = 1024  # Rows from which a product with a vector is kept from BLAS.


def _tiled(a: Floats, b: Floats, transposed: bool) -> Floats:
    columns = len(b) if transposed else b.shape[1]
    out = tiles.result(len(a), columns)
    tiles.sums(_flat(a), tiles.panels(_flat(b), transposed), out)
    return out[:, :columns]


def _by_word(logits: Floats) -> Floats:
    """Return logits as (words, tokens), padded to whole vectors, with no copy if possible."""
    (tokens, words), whole = logits.shape, logits.base
    shape = words, tokens + -tokens % tiles.WIDTH
    if isinstance(whole, np.ndarray) and whole.shape == shape:
        start = whole[:, :tokens].T
        if start.__array_interface__ == logits.__array_interface__:
            return whole
    if tokens == shape[1]:
        return _flat(logits.T)
    padded = np.zeros(shape, np.float32)
    padded[:, :tokens] = logits.T
    return padded


class Cpu:
    """The CPU `Device`. Logits are laid out by word, so word tables are read in stored order."""

    name = "cpu"
    xp: Any = np
    rows_at_once = 384

    def upload(self, array: Any) -> Any:
        return _flat(array)

    def fetch(self, array: Any) -> Callable[[], Any]:
        return lambda: array

    def download(self, array: Any) -> Any:
        return array

    def recorder(self) -> None:
        return None

    def on_host(self, work: HostWork, room: int = 0) -> list[Any]:
        return [*map(_flat, work() or ())]

    def maybe(self, decide: Callable[[], bool]) -> bool | None:
        return decide() or None

    def afterwards(self, work: Callable[[], None]) -> None:
        work()

    def matmul(self, a: Floats, b: Floats) -> Floats:
        if b.shape[1] == 1 and len(a) >= _TALL:
            # A host program's BLAS would wake its threads, which takes milliseconds on busy cores.
            return loops.row_dots(_flat(a), _flat(b[:, 0]))[:, None]
        return a @ b

    def product(self, a: Floats, b: Floats) -> Floats:
        if len(a) > tiles.BLOCK or b.shape[1] % tiles.WIDTH:
            return _tiled(a, b, False)
        # For so few rows, laying `b` out in panels would take longer than the product.
        out = np.empty((len(a), b.shape[1]), np.float32)
        tiles.sums(_flat(a), _flat(b)[None], out)
        return out

    def dot_logits(self, hidden: Floats, table: Floats) -> Floats:
        return _tiled(table, hidden, True).T

    def rbm_logits(self, on: Floats, gain: Floats, direct: Floats | None = None) -> Floats:
        out = tiles.result(len(gain), len(on)) if direct is None else _by_word(direct)
        tiles.log_products(_flat(gain), tiles.panels(_flat(on), True), out, direct is not None)
        return out[:, : len(on)].T

    def rbm_logits_of_one(self, on: Floats, gain: Floats) -> Floats:
        if len(on) > tiles.RUN:  # The products would need rescaling.
            return np.asarray(self.rbm_logits(on[None], gain)[0], np.float32)
        return np.log(loops.rbm_products(tuple(on), _flat(gain)))

    def rbm_moments(self, on: Floats, gain: Floats, weights: Floats) -> tuple[Floats, Floats]:
        by_token, by_word, units = tiles.result(*on.shape), tiles.result(*gain.shape), on.shape[1]
        by_word[:] = 0
        tiles.rbm_moments(tiles.padded(on), tiles.padded(gain), _flat(weights), by_token, by_word)
        return by_token[:, :units], by_word[:, :units]

    def rbm_filter(self, drive: Floats, link: Floats, runs: Running) -> Floats:
        out = np.empty(drive.shape, np.float32)
        loops.rbm_filter(_flat(drive), _flat(link), *runs, out)
        return out

    def cell_scan(self, drive: Floats, link: Floats, runs: Running) -> Floats:
        out = np.empty((len(drive), 7 * len(link)), np.float32)
        loops.cell_scan(_flat(drive), _flat(link), *runs, out)
        return out

    def cell_slopes(self, trace: Floats, link: Floats, d_outputs: Floats, steps: int) -> Floats:
        out = np.empty((len(trace), 3 * len(link)), np.float32)
        loops.cell_slopes(_flat(trace), _flat(link.T), _flat(d_outputs), steps, out)
        return out

    def fofe_scan(self, x: Floats, alphas: Floats, runs: Running) -> Floats:
        out = np.empty((len(x), len(alphas) + 1, x.shape[1]), np.float32)
        loops.fofe_scan(_flat(x), alphas, *runs, out)
        return out

    def softmax_summary(self, logits: Floats, bias: Floats, targets: Ids) -> Floats:
        out = np.empty((len(logits), 4), np.float32)
        tiles.softmax_summary(_by_word(logits), _flat(bias), _flat(targets), out)
        return out

    def echoes(
        self,
        logits: Floats,
        bias: Floats,
        log_totals: Floats,
        history: Ids,
        places: Ids,
        fading: Floats,
        power: float,
    ) -> Floats:
        out = np.zeros((2, len(places)), np.float32)
        scores = _by_word(logits), _flat(bias), _flat(log_totals)
        loops.echoes(*scores, history, places, fading, np.float32(power), out)
        return out.T

    def contrast(
        self, of_data: Floats, of_noise: Floats, offsets: Floats, loss: Loss
    ) -> tuple[Floats, Floats]:
        d_data, d_noise = np.empty(len(of_data), np.float32), np.empty(of_noise.shape, np.float32)
        logits = of_data.ravel(), _flat(of_noise), offsets.ravel()
        loops.contrast(*logits, int(loss), d_data, d_noise)
        return d_data[:, None], d_noise

    def collect(self, table: Floats, index: Ids, shares: Floats) -> Floats:
        out = np.zeros((len(index), len(shares), table.shape[1]), np.float32)
        loops.collect(_flat(table), _flat(index), _flat(shares), out)
        return out

    def spread(self, out: Floats, index: Ids, shares: Floats, rows: Floats) -> None:
        loops.spread(out, _flat(index), _flat(shares), _flat(rows))

    def adagrad(
        self,
        table: Floats,
        energy: Floats,
        index: Ids,
        gradient: Floats,
        rate: float,
        decay: float,
        pace: float = 1,
    ) -> None:
        loops.adagrad(table, energy, _flat(index), _flat(gradient), rate * pace, decay)
