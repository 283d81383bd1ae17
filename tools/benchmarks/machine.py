"""What one core can do at best, and how near the scoring kernels come to that."""

from functools import partial

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids
from foreword.workers.devices.cpu import Cpu
from foreword.workers.kernels.tiles import WIDTH, fma, full, load, store
from tools.support.timing import Inputs, rate, ratios, show, spread

STEPS, CHAINS = 1_000_000, 7
TOKENS, WORDS, UNITS = 128, 10240, 128


@numba.njit()
def _multiply_add(values: Floats) -> None:
    """Independent chains in registers, enough of them to hide the latency."""
    a, b, c, d = load(values, 0), load(values, 16), load(values, 32), load(values, 48)
    e, f, g, half = load(values, 64), load(values, 80), load(values, 96), full(0.5)
    for _ in range(STEPS):
        a, b, c, d = fma(a, half, half), fma(b, half, half), fma(c, half, half), fma(d, half, half)
        e, f, g = fma(e, half, half), fma(f, half, half), fma(g, half, half)
    store(values, 0, fma(fma(a, b, c), fma(d, e, f), g))


@numba.njit()
def _chase(links: Ids) -> None:
    at = links[-1]
    for _ in range(STEPS):
        at = links[at]
    links[-1] = at


def _cycle(lines: int) -> Ids:
    """One tour of so many cache lines in random order, and last, where it has got to."""
    order, links = 16 * np.random.default_rng(0).permutation(lines), np.zeros(16 * lines, np.int32)
    links[order] = np.roll(order, 1)
    return links


def machine(inputs: Inputs) -> None:
    rng, cpu, cells = np.random.default_rng(0), Cpu(), TOKENS * WORDS * UNITS
    square, tokens, words = (
        rng.random(shape, np.float32) for shape in [(1024, 1024), (TOKENS, UNITS), (WORDS, UNITS)]
    )
    jobs = {
        "Multiply-adds in registers: the vector rate": (
            partial(_multiply_add, square[0].copy()),
            STEPS * CHAINS * WIDTH,
        ),
        "BLAS, a product of 1,024 square": (partial(np.matmul, square, square), 1024**3),
        "Our kernel for the FOFE net's logits": (partial(cpu.dot_logits, tokens, words), cells),
        "Our kernel for the TFRBM's": (partial(cpu.rbm_logits, tokens, words), 2 * cells),
        "latency": (partial(_chase, _cycle(1 << 23)), STEPS),
    }
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(1 + 3 * inputs.repeats):
        for name, (work, amount) in jobs.items():
            rates[name] += [rate(work, amount, 0.2) / 1e9] * bool(turn)
    latency, peak = [1 / each for each in rates.pop("latency")], next(iter(rates.values()))
    show(
        f"One core. A load from a random place in 512 MiB takes {spread(latency)} ns.",
        ["", "Billion operations/s", "Share of the vector rate"],
        ([name, spread(each, ".1f"), ratios(each, peak)] for name, each in rates.items()),
    )
