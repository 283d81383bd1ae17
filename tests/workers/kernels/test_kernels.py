import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword.protocol import trees
from foreword.protocol.errors import DeviceError
from foreword.workers.devices import cuda
from foreword.workers.devices.check import KERNELS, TOLERANCE, kernel_error
from foreword.workers.devices.cpu import Cpu, _by_word
from foreword.workers.devices.select import open_device
from foreword.workers.kernels import loops, reference
from tests.emulator import cupy as stand_in
from tests.support import VARIANTS, learn_one, one_run, tiny_expert, zipf

needs_cupy = pytest.mark.skipif(not find_spec("cupy"), reason="needs CuPy, though no GPU")


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=15)
@given(tokens=st.integers(0, 35), words=st.integers(1, 140), width=st.integers(1, 140))
@example(tokens=0, words=1, width=1)
@example(tokens=17, words=257, width=129)
def test_kernel_equals_reference(device, kernel, tokens, words, width):
    assert kernel_error(device, kernel, tokens, words, width) < TOLERANCE


@pytest.mark.parametrize("width", [1, 64, 77])
def test_a_whole_table_times_a_vector_equals_reference(width):
    table = np.random.default_rng(0).normal(size=(3000, width)).astype(np.float32)
    assert_allclose(Cpu().matmul(table, table[:1].T), table @ table[:1].T, atol=1e-4)


def test_every_kernel_is_checked():
    assert set(KERNELS) == {name for name in vars(Cpu) if name[0] != "_"} - {
        "rows_at_once",
        *(
            "name",
            "xp",
            "upload",
            "fetch",
            "download",
            "recorder",
            "on_host",
            "maybe",
            "afterwards",
        ),
    }
    launched = set(re.findall(r"__global__ void (\w+)", cuda.SOURCE))
    assert launched - set(KERNELS) == {"spread_sort", "spread_sum", "spread_carry"}


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"),
    [
        ("rbm_logits", "        __syncthreads();\n#pragma", "#pragma"),
        ("rbm_filter", "state[j];\n        __syncthreads();", "state[j];"),
        ("softmax_summary", "w < words; w += BLOCK) {", "w <= words; w += BLOCK) {"),
    ],
)
def test_the_check_sees_a_missing_barrier_or_bound(emulated, monkeypatch, kernel, right, wrong):
    assert right in cuda.SOURCE
    monkeypatch.setattr(cuda, "SOURCE", cuda.SOURCE.replace(right, wrong))
    assert kernel_error(cuda.Cuda(emulated.xp), kernel, 9, 129, 40) > TOLERANCE


@pytest.mark.parametrize("tokens", [1, 16, 21])
def test_direct_logits_are_added_once_to_an_rbms(tokens):
    rng, cpu = np.random.default_rng(0), Cpu()
    on, gain = (rng.random((rows, 5), np.float32) for rows in (tokens, 7))
    found = cpu.rbm_logits(on, gain, cpu.dot_logits(on, gain))
    assert_allclose(found, reference.rbm_logits(on, gain, on @ gain.T), 1e-5)


def test_fofe_code_of_the_paper():
    a, state = 0.7, np.zeros((2, 3))
    reference.fofe_scan(np.eye(3)[[0, 1, 2, 1, 2]], np.array([a]), one_run(state, 5))
    assert_allclose(state, [[a**4, a**3 + a, a**2 + 1], [a**3, a**2 + 1, a]])


@pytest.mark.parametrize("kernel", ["dot_logits", "rbm_logits"])
def test_a_cpu_row_is_the_same_to_the_bit_in_any_company(kernel):
    rng, cpu = np.random.default_rng(0), Cpu()
    rows, table, bias = (rng.random(shape, np.float32) for shape in [(70, 50), (333, 50), 333])

    def score(some):
        logits = getattr(cpu, kernel)(cpu.product(some, table[:50] / 50), table)
        return cpu.softmax_summary(logits, bias, np.zeros(len(some), np.int32))

    assert_array_equal(np.vstack([score(row[None]) for row in rows]), score(rows))


@pytest.mark.parametrize(("name", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_one_model_code_serves_both_devices(emulated, name, changes):
    ids, gpu, cpu = (
        zipf(0, 64),
        tiny_expert(name, device=emulated, **changes),
        tiny_expert(name, **changes),
    )
    waits = stand_in.waits
    assert_allclose(learn_one(gpu, ids).probs, learn_one(cpu, ids).probs, 1e-3)
    assert stand_in.waits == waits + 1, "eight batches should cost one wait for the device"
    assert_allclose(gpu.predict(0).probs, cpu.predict(0).probs, 1e-3)


@pytest.mark.parametrize(("name", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_a_state_saved_on_one_device_goes_on_on_the_other(emulated, name, changes):
    ids, plain = zipf(0, 90), tiny_expert(name, **changes)
    expected, saved, got = learn_one(plain, ids).probs, None, []
    for device, part in zip([None, emulated, None], np.split(ids, 3), strict=True):
        expert = tiny_expert(name, device=device, **changes)
        if saved:
            expert.load(trees.unpack(saved))
        got.append(learn_one(expert, part).probs)
        saved = b"".join(trees.pack(expert.save()))
    assert_allclose(np.vstack(got), expected, 1e-3)


def test_a_gpu_without_its_libraries_is_passed_over_or_named(emulated, monkeypatch):
    def missing(*_):
        raise ImportError("libnvrtc.so.13 was not found\n  in any of these folders")

    monkeypatch.setitem(sys.modules, "cupy", emulated.xp)
    assert open_device("auto").name == "cuda"
    monkeypatch.setattr(stand_in.RawModule, "get_function", missing)
    assert open_device("auto").name == "cpu"
    with pytest.raises(DeviceError, match=r"cannot use it: libnvrtc.* found$"):
        open_device("cuda")


@needs_cupy
def test_the_stand_in_offers_nothing_that_cupy_lacks():
    import cupy

    assert [name for name in stand_in.FUNCTIONS if not hasattr(cupy, name)] == []
    assert [name for name in stand_in.METHODS if not hasattr(cupy.ndarray, name)] == []
    assert [name for name in vars(stand_in.cuda) if not hasattr(cupy.cuda, name)] == []
    assert [
        name for name in ("begin_capture", "end_capture") if not hasattr(cupy.cuda.Stream, name)
    ] == []
    assert "blocking" in cupy.ndarray.get.__doc__


@needs_cupy
def test_kernels_compile_for_sm_90_without_spills():
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(cuda.SOURCE, "kernels.cu", [], [])
    nvrtc.compileProgram(program, ["-arch=sm_90", "--ptxas-options=-v"])
    spills = re.findall(r"(\d+) bytes spill stores", nvrtc.getProgramLog(program))
    assert spills == ["0"] * cuda.SOURCE.count("__global__")


@pytest.mark.parametrize("tokens", [1, 16, 37])
def test_logits_start_on_a_cache_line_and_are_read_where_they_lie(tokens):
    logits = Cpu().dot_logits(np.ones((tokens, 5), np.float32), np.ones((9, 5), np.float32))
    assert logits.ctypes.data % 64 == 0
    assert _by_word(logits).ctypes.data == logits.ctypes.data


def test_no_kernel_takes_its_rounding_from_whichever_caller_is_compiled_first():
    kernels = {name: each for name, each in vars(loops).items() if hasattr(each, "py_func")}
    called = {
        name
        for caller in kernels.values()
        if caller.targetoptions.get("fastmath")
        for name in kernels.keys() & caller.py_func.__code__.co_names
    }
    assert "_exp" in called
    assert [name for name in called if "fastmath" not in kernels[name].targetoptions] == []
