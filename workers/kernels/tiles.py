"""The CPU kernels that keep a tile of results in vector registers.

LLVM does not find this shape in scalar loops, so they are written on `Lanes`, a vector of 16 floats
that it splits over whatever registers the processor has. Each result is summed in one fixed order
wherever it falls in a tile. Unlike with BLAS, a token's score is thus the same, to the bit, in a
message of any size.

The intrinsics share this file with their callers because numba's cache watches only one file.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from foreword.protocol.messages import Floats, Ids
from foreword.workers.compiling import CACHE

WIDTH = 16
BLOCK = 48
"""Rows that stay in the first-level cache while the panels pass by."""
AHEAD = 12
"""Rows to prefetch. With few panels, the kernels would otherwise wait for the word table."""
RUN = 16
"""Factors multiplied between rescalings. Within e ** +-5 each, they stay within float32."""
STRETCH = 64
"""Words that are summed in float32 before they join a float64 total."""

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(types.Type):
    """The numba type of a vector of `WIDTH` float32 values."""

    def __init__(self) -> None:
        super().__init__("Lanes")


intrinsic: Callable[..., Any] = numba.extending.intrinsic
_lanes = Lanes()
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load the lanes at a flat offset into a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def repeat(_: Any, array: Any, offset: Any) -> Any:
    """Load the one float at a flat offset into every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args)
        value = builder.load(builder.bitcast(pointer, ir.FloatType().as_pointer()))
        return _broadcast(builder, value)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a flat offset into the second-level cache. It may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = _pointer(context, builder, signature, args), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [builder.bitcast(pointer, cgutils.voidptr_t), *map(word, (0, 2, 1))])

    return types.void(array, types.intp), emit


@intrinsic
def full(_: Any, value: Any) -> Any:
    return _lanes(types.float32), lambda _, builder, __, args: _broadcast(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, in one instruction where the processor has one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanes(a, b, c), emit


def _lane_by_lane(instruction: str) -> Any:
    """Return an intrinsic that applies an LLVM instruction to two `Lanes`."""

    def operation(_: Any, a: Any, b: Any) -> Any:
        return _lanes(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    return intrinsic(operation)


add, sub, mul, div = map(_lane_by_lane, ("fadd", "fsub", "fmul", "fdiv"))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _lanes(a, b), emit


@intrinsic
def shift(_: Any, value: Any, rounded: Any) -> Any:
    """Multiply `value` by 2 to the power of the integer in the low bits of `rounded`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, power = (builder.bitcast(each, _INTS) for each in args)
        return builder.bitcast(builder.add(bits, builder.shl(power, _INTS(23))), _FLOATS)

    return _lanes(value, rounded), emit


@intrinsic
def summed(_: Any, value: Any) -> Any:
    """Return the sum of the lanes, taken by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, half = args[0], WIDTH // 2
        while half:
            moved = _INTS([(lane + half) % WIDTH for lane in range(WIDTH)])
            lanes, half = (
                builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, moved)),
                half // 2,
            )
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float32(value), emit


@intrinsic
def rescale(_: Any, value: Any, exponent: Any) -> Any:
    """Scale positive `value` into [1, 2), and add the power of 2 taken out to `exponent`."""
    pair = types.UniTuple(_lanes, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTS)
        mantissa = builder.or_(builder.and_(bits, _INTS(0x007FFFFF)), _INTS(0x3F800000))
        power = builder.sitofp(builder.sub(builder.lshr(bits, _INTS(23)), _INTS(127)), _FLOATS)
        parts = [builder.bitcast(mantissa, _FLOATS), builder.fadd(args[1], power)]
        return context.make_tuple(builder, pair, parts)

    return pair(value, exponent), emit


@numba.njit(cache=CACHE)
def _log(mantissa: Any, exponent: Any) -> Any:
    """Return log(mantissa * 2 ** exponent) for a mantissa in [1, 2), by the series of 2 atanh."""
    one = full(1.0)
    z = div(fma(mantissa, one, full(-1.0)), fma(mantissa, one, one))
    square, series = mul(z, z), full(2 / 11)
    for power in (9, 7, 5, 3, 1):
        series = fma(series, square, full(2 / power))
    return fma(exponent, full(0.6931471805599453), mul(series, z))


@numba.njit(cache=CACHE, forceinline=True)
def exp(x: Any) -> Any:
    """Return exp(x) to a relative 4e-6, for x up to 0. Stops at exp(-60) to avoid denormals."""
    x, rounding = larger(full(-60.0), x), full(1.5 * 2**23)
    rounded = fma(x, full(1.4426950408889634), rounding)
    r = fma(sub(rounded, rounding), full(-0.6931471805599453), x)
    square = mul(r, r)  # In pairs, the terms do not have to wait for each other.
    high = fma(fma(full(1 / 120), r, full(1 / 24)), square, fma(full(1 / 6), r, full(0.5)))
    return shift(fma(high, square, add(r, full(1.0))), rounded)


@numba.njit(cache=CACHE)
def _aligned(size: int) -> Floats:
    """Allocate floats so that no `Lanes` straddle cache lines."""
    spare = np.empty(size + WIDTH, np.float32)
    start = -(spare.ctypes.data // 4) & (WIDTH - 1)
    return spare[start : start + size]


@numba.njit(cache=CACHE)
def result(rows: int, columns: int) -> Floats:
    """Allocate a kernel's output, with its rows padded to whole `Lanes`."""
    columns += -columns % WIDTH
    return _aligned(rows * columns).reshape(rows, columns)


def padded(values: Floats) -> Floats:
    """Return a copy of a matrix that is laid out as a `result`, with zeros for padding."""
    out: Floats = result(*values.shape)
    out[:, : values.shape[1]], out[:, values.shape[1] :] = values, 0
    return out


@numba.njit(cache=CACHE)
def panels(b: Floats, transposed: bool) -> Floats:
    """Lay out a kernel's right operand, padded with zeros: (K, N) -> (N / WIDTH, K, WIDTH).

    If `transposed`, it is given as (N, K).
    """
    depth, columns = (b.shape[1], b.shape[0]) if transposed else (b.shape[0], b.shape[1])
    count = -(-columns // WIDTH)
    out = _aligned(count * depth * WIDTH).reshape(count, depth, WIDTH)
    for panel in range(count):
        first = panel * WIDTH
        for k in range(depth):
            if not transposed and first + WIDTH <= columns:
                store(out, (panel * depth + k) * WIDTH, load(b, k * columns + first))
                continue
            store(out, (panel * depth + k) * WIDTH, full(0.0))
            for n in range(first, min(first + WIDTH, columns)):
                out[panel, k, n - first] = b[n, k] if transposed else b[k, n]
    return out


@numba.njit(cache=CACHE)
def sums(a: Floats, b: Floats, out: Floats) -> None:
    """Write the product `a @ b` to `out`. `b` comes from `panels`, or is (1, K, N)."""
    rows, depth = a.shape
    stride, last, wide = out.shape[1], rows - 1, b.shape[2]
    for block in range(0, rows, BLOCK):
        for panel in range(stride // WIDTH):
            first = panel * WIDTH * (depth if wide == WIDTH else 1)
            for i0 in range(block, min(block + BLOCK, rows), 6):
                # Past the end, a tile repeats the last row.
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                i4, i5 = min(i0 + 4, last), min(i0 + 5, last)
                c0 = c1 = c2 = c3 = c4 = c5 = full(0.0)
                for i in range(i0, i0 + 6):  # Or the stores would wait for their cache lines.
                    prefetch(out, i * stride + panel * WIDTH)
                for k in range(depth):
                    prefetch(a, (i0 + AHEAD) * depth + 6 * k)
                    column = load(b, first + k * wide)
                    c0 = fma(repeat(a, i0 * depth + k), column, c0)
                    c1 = fma(repeat(a, i1 * depth + k), column, c1)
                    c2 = fma(repeat(a, i2 * depth + k), column, c2)
                    c3 = fma(repeat(a, i3 * depth + k), column, c3)
                    c4 = fma(repeat(a, i4 * depth + k), column, c4)
                    c5 = fma(repeat(a, i5 * depth + k), column, c5)
                store(out, i0 * stride + panel * WIDTH, c0)
                store(out, i1 * stride + panel * WIDTH, c1)
                store(out, i2 * stride + panel * WIDTH, c2)
                store(out, i3 * stride + panel * WIDTH, c3)
                store(out, i4 * stride + panel * WIDTH, c4)
                store(out, i5 * stride + panel * WIDTH, c5)


@numba.njit(cache=CACHE, forceinline=True)
def _factors(a: Floats, at: Any, b: Floats, first: int, count: int, tile: Any) -> Any:
    c0, c1, c2, c3 = tile
    for k in range(count):
        column = load(b, first + k * WIDTH)
        c0 = fma(mul(repeat(a, at[0] + k), column), c0, c0)
        c1 = fma(mul(repeat(a, at[1] + k), column), c1, c1)
        c2 = fma(mul(repeat(a, at[2] + k), column), c2, c2)
        c3 = fma(mul(repeat(a, at[3] + k), column), c3, c3)
    return c0, c1, c2, c3


@numba.njit(cache=CACHE)
def log_products(a: Floats, b: Floats, out: Floats, adding: bool) -> None:
    """Set out[i, n] to the log of the product over k of 1 + a[i, k] * b[k, n], or add that to it.

    `b` must be laid out by `panels`.
    """
    rows, depth = a.shape
    stride, last = out.shape[1], rows - 1
    for block in range(0, rows, BLOCK):
        for panel in range(len(b)):
            for i0 in range(block, min(block + BLOCK, rows), 4):
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                c0 = c1 = c2 = c3 = full(1.0)
                e0 = e1 = e2 = e3 = full(0.0)
                for start in range(0, depth, RUN):
                    if not panel:
                        for k in range(4):
                            prefetch(a, (i0 + AHEAD + k) * depth + start)
                    at = (
                        i0 * depth + start,
                        i1 * depth + start,
                        i2 * depth + start,
                        i3 * depth + start,
                    )
                    first, tile = (panel * depth + start) * WIDTH, (c0, c1, c2, c3)
                    if start + RUN <= depth:  # With a constant count, the loop is unrolled.
                        c0, c1, c2, c3 = _factors(a, at, b, first, RUN, tile)
                    else:
                        c0, c1, c2, c3 = _factors(a, at, b, first, depth - start, tile)
                    c0, e0 = rescale(c0, e0)
                    c1, e1 = rescale(c1, e1)
                    c2, e2 = rescale(c2, e2)
                    c3, e3 = rescale(c3, e3)
                c0, c1, c2, c3 = _log(c0, e0), _log(c1, e1), _log(c2, e2), _log(c3, e3)
                column = panel * WIDTH
                if adding:  # All are read first, since the last row may come more than once.
                    c0 = add(c0, load(out, i0 * stride + column))
                    c1 = add(c1, load(out, i1 * stride + column))
                    c2 = add(c2, load(out, i2 * stride + column))
                    c3 = add(c3, load(out, i3 * stride + column))
                store(out, i0 * stride + column, c0)
                store(out, i1 * stride + column, c1)
                store(out, i2 * stride + column, c2)
                store(out, i3 * stride + column, c3)


@numba.njit(cache=CACHE)
def rbm_moments(
    on: Floats, gain: Floats, weights: Floats, by_token: Floats, by_word: Floats
) -> None:
    """Sum the hidden units' weighted posteriors over words, and add their sums over tokens.

    All but `weights` are `padded`. Two tokens share each division, which is the slow part.
    """
    (tokens, width), words, one = on.shape, len(gain), full(1.0)
    for j in range(0, width, WIDTH):
        for t in range(0, tokens, 2):
            u = min(t + 1, tokens - 1)  # Past the end, the last token comes again, with no weight.
            a, b = load(on, t * width + j), load(on, u * width + j)
            counted, sum_a, sum_b = mul(b, full(np.float32(u - t))), full(0.0), full(0.0)
            for w in range(words):
                at = w * width + j
                g = load(gain, at)
                below_a, below_b = fma(a, g, one), fma(b, g, one)
                both = div(one, mul(below_a, below_b))
                x = mul(mul(repeat(weights, t * words + w), fma(a, g, a)), mul(below_b, both))
                y = mul(repeat(weights, u * words + w), fma(counted, g, counted))
                y = mul(y, mul(below_a, both))
                sum_a, sum_b = add(sum_a, x), add(sum_b, y)
                store(by_word, at, add(load(by_word, at), add(x, y)))
            store(by_token, u * width + j, sum_b)
            store(by_token, t * width + j, sum_a)


@numba.njit(cache=CACHE, error_model="numpy")
def softmax_summary(logits: Floats, bias: Floats, targets: Ids, out: Floats) -> None:
    """Summarise each token's softmax. `logits` is (V, T), with T padded to whole `Lanes`.

    Each token has a lane. Logits are read once: the sums are scaled down when a higher one comes.
    """
    words, stride = logits.shape
    tops, before = np.full((2, stride), -np.inf, np.float32)
    parts, (total, moment) = np.empty((2, stride), np.float32), np.zeros((2, stride))
    for start in range(0, words, STRETCH):
        stretch = range(start, min(start + STRETCH, words))
        for w in stretch:
            lift = repeat(bias, w)
            for t in range(0, stride, WIDTH):
                store(tops, t, larger(add(load(logits, w * stride + t), lift), load(tops, t)))
        for t in range(0, stride, WIDTH):
            top, terms, moments = load(tops, t), full(0.0), full(0.0)
            for w in stretch:
                prefetch(logits, (w + STRETCH) * stride + t)
                x = sub(add(load(logits, w * stride + t), repeat(bias, w)), top)
                term = exp(x)
                terms, moments = add(terms, term), fma(term, x, moments)
            store(parts, t, terms)
            store(parts, stride + t, moments)
        for t in range(len(targets)):
            if tops[t] > before[t] and start:
                fall = np.float64(before[t]) - tops[t]
                moment[t] = (moment[t] + fall * total[t]) * np.exp(fall)
                total[t] *= np.exp(fall)
            before[t] = tops[t]
            total[t] += parts[0, t]
            moment[t] += parts[1, t]
    for t in range(len(targets)):
        log_total = np.log(total[t])
        out[t, 0] = logits[targets[t], t] + bias[targets[t]] - tops[t] - log_total
        out[t, 1] = -log_total
        out[t, 2] = log_total - moment[t] / total[t]
        out[t, 3] = log_total + tops[t]
