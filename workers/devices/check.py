"""Runs a device's kernel and its reference on the same random input. For tests and `gpu-check`."""

from typing import Any

import numpy as np

from foreword.workers.devices.base import Device, Loss, Running
from foreword.workers.kernels import reference

TOLERANCE = 2e-4


def _arguments(tokens: int, words: int, width: int) -> dict[str, list[Any]]:
    """Return random arguments of these sizes for every kernel, by its name."""
    rng = np.random.default_rng([tokens, words, width])

    def floats(*shape: int, low: float = -1, high: float = 1) -> Any:
        return rng.uniform(low, high, shape).astype(np.float32)

    def ids(*shape: int) -> Any:
        return rng.integers(words, size=shape, dtype=np.int32)

    on = floats(tokens, width, low=1e-4, high=1 - 1e-4)
    gain = np.expm1(floats(words, width, low=-5, high=5))
    # The extremes, where a plain product of the factors would overflow or underflow.
    on[:1], gain[0], gain[-1] = 1 - 1e-4, np.expm1(5), np.expm1(-5)
    rows = rng.permutation(words)[:tokens].astype(np.int32)
    gradient = floats(len(rows), width)
    gradient[1:2, -1], gradient[2:3, 0] = np.nan, np.inf
    gradient[3:4] = 0
    # The first stream comes again after an empty run, and goes on from where it was.
    edges, again = [0, tokens // 3, tokens // 2, tokens // 2, tokens], (3, 1, 2, 3)

    def runs(*shape: int) -> Running:
        return Running(floats(4, *shape), np.array(again, np.int32), np.array(edges, np.int32))

    places = (width + np.arange(tokens) + width * (np.arange(tokens) > 6)).astype(np.int32)
    link, trace = floats(width, 3 * width) / width**0.5, floats(tokens, 7 * width, low=0)
    trace[1:, 3 * width : 4 * width] = trace[:-1, width : 2 * width]
    trace[2::11, 4 * width - 1] = 0  # These do not follow on from the row above.
    return {
        "matmul": [floats(tokens, width), floats(width, words)],
        "product": [floats(tokens, width), floats(width, words)],
        "dot_logits": [floats(tokens, width), floats(words, width)],
        "rbm_logits": [on, gain],
        "rbm_logits_of_one": [floats(width) ** 2 % 1, gain],
        "rbm_moments": [on, gain, floats(tokens, words)],
        "rbm_filter": [4 * floats(tokens, width), floats(width, width) / width**0.5, runs(width)],
        "cell_scan": [4 * floats(tokens, 3 * width), link, runs(2 * width)],
        "cell_slopes": [trace, link, floats(tokens, width), 7],
        "fofe_scan": [floats(tokens, width), np.array([0.7, 0, 0.95], "f"), runs(4, width)],
        "softmax_summary": [100 + 8 * floats(tokens, words), floats(words), ids(tokens)],
        "echoes": [
            *(4 * floats(tokens, words), floats(words), floats(tokens)),
            *(np.append(ids(width) - 1, ids(tokens + width)), places, floats(width, low=0), 0.7),
        ],
        "contrast": [
            *(20 * floats(tokens, 1), 20 * floats(tokens, words), 80 * floats(tokens + words, 1)),
            Loss((tokens + words) % len(Loss)),
        ],
        "collect": [floats(words, width), ids(tokens, 3), floats(2, 3)],
        "spread": [floats(words, width), ids(tokens, 3), floats(2, 3), floats(tokens, 2, width)],
        "adagrad": [floats(words, width), floats(words, low=0), rows, gradient, 0.1, 0.9],
    }


KERNELS = tuple(_arguments(1, 1, 1))


def _call(device: Device, kernel: str, args: list[Any], case: int) -> Any:
    """Call a kernel. For `matmul`, `case` picks its operands' layouts."""
    if kernel == "matmul":
        args = [each.T.copy().T if case >> i & 1 else each for i, each in enumerate(args)]
    return getattr(device, kernel)(*args)


def kernel_error(device: Device, kernel: str, tokens: int, words: int, width: int) -> float:
    """Return the worst error in a kernel's results and arguments, over 1 + |the true value|."""
    args = _arguments(tokens, words, width)[kernel]
    copies: dict[int, Any] = {}

    def place(arg: Any) -> Any:
        if isinstance(arg, Running):
            return arg._replace(states=place(arg.states))
        if isinstance(arg, np.ndarray):
            return copies.setdefault(id(arg), device.upload(arg.copy()))
        return arg

    placed = [place(arg) for arg in args]

    def arrays(result: Any, given: list[Any]) -> list[Any]:
        results = result if isinstance(result, tuple) else [result]
        states = [arg.states for arg in given if isinstance(arg, Running)]
        return [each for each in (*results, *given, *states) if hasattr(each, "shape")]

    worst = 0.0
    got = arrays(_call(device, kernel, placed, words), placed)
    for array, true in zip(got, arrays(getattr(reference, kernel)(*args), args), strict=True):
        array, finite = device.download(array), np.isfinite(true)
        if not np.array_equal(np.isfinite(array), finite):
            return np.inf
        errors = np.abs(array[finite] - true[finite]) / (1 + np.abs(true[finite]))
        worst = max(worst, float(errors.max(initial=0)))
    return worst
