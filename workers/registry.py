"""The neural experts by name."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from foreword.protocol.messages import LINE_END, Read
from foreword.protocol.trees import Tree
from foreword.workers.compiling import is_compiled
from foreword.workers.devices.base import Device
from foreword.workers.host import LocalHost
from foreword.workers.kernels import loops
from foreword.workers.neural.base import Model
from foreword.workers.neural.expert import NeuralExpert
from foreword.workers.neural.fofe import Fofe
from foreword.workers.neural.lbl import Lbl
from foreword.workers.neural.rbm import Rbm
from foreword.workers.neural.settings import Schedule, split

MODELS: dict[str, Callable[[Device, np.random.Generator, Any], Model]] = {
    "fofe": Fofe,
    "tfrbm": partial(Rbm, temporal=True),
    "frbm": partial(Rbm, temporal=False),
    "lbl": Lbl,
}


def host_expert(
    name: str, recipe: Mapping[str, Any], device: Device, seed: int, words: int, saved: Tree | None
) -> LocalHost:
    """A new expert, or the saved one with the sizes and rates that it was made with.

    Random numbers are drawn on the host, so a seed means the same on every device.
    """
    rng, model = np.random.default_rng([seed, zlib.crc32(name.encode())]), recipe["model"]
    settings, schedule = split(
        {"model": model} | saved["settings"] | saved["schedule"] if saved else recipe
    )
    return LocalHost(
        NeuralExpert(MODELS[model](device, rng, settings), rng, words, schedule), saved
    )


def must_compile(device: Device) -> bool:
    """Whether this is the first use of a neural expert on the CPU since the install."""
    return device.name == "cpu" and not is_compiled(loops.adagrad)


def warm_up(model: str, device: Device) -> None:
    """Have a throwaway expert take a learning step, so that no text waits for a compiler."""
    ids = np.full(2 * Schedule.batch, LINE_END, np.int32)
    stream, length = np.zeros(1, np.int64), np.array([len(ids)], np.int32)
    host = host_expert(model, {"model": model, "slots": 16}, device, 0, 2, None)
    host.submit(Read(stream, length, ids, learn=True))
