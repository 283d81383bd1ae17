"""Builds the neural experts from their recipes."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from foreword.protocol.expert import Expert, ExpertContext, TokenBatch
from foreword.protocol.messages import LINE_END
from foreword.workers.compiling import is_compiled
from foreword.workers.devices.base import Device
from foreword.workers.devices.select import open_device
from foreword.workers.kernels import loops
from foreword.workers.neural.base import Model
from foreword.workers.neural.expert import NeuralExpert
from foreword.workers.neural.filtered_rbm import FilteredRbm
from foreword.workers.neural.fofe import Fofe
from foreword.workers.neural.lbl import Lbl
from foreword.workers.neural.lstm import Lstm
from foreword.workers.neural.rbm import Rbm
from foreword.workers.neural.settings import RbmSettings, Schedule, split


def _tfrbm(device: Device, rng: np.random.Generator, settings: RbmSettings) -> Model:
    if settings.gated:
        return FilteredRbm(device, rng, settings)
    return Rbm(device, rng, settings, temporal=True)


MODELS: dict[str, Callable[[Device, np.random.Generator, Any], Model]] = {
    "fofe": Fofe,
    "tfrbm": _tfrbm,
    "frbm": partial(Rbm, temporal=False),
    "lbl": Lbl,
    "rnn": Lstm,
}


def build(
    recipe: Mapping[str, Any], context: ExpertContext, device: Device | None = None
) -> Expert:
    """Make a new neural expert, on `device` or else on the one that the context names.

    Random numbers are drawn on the host, so a seed means the same on every device.
    """
    device = device or open_device(context.device)
    rng = np.random.default_rng([context.seed, zlib.crc32(context.name.encode())])
    settings, schedule = split(recipe)
    model = MODELS[recipe["model"]](device, rng, settings)
    for table in model.tables.values():
        table.start_accumulators(schedule.table_accumulator)
    for layer in model.layers.values():
        layer.start_accumulators(schedule.layer_accumulator)
    return NeuralExpert(model, rng, schedule, context)


def must_compile(device: Device) -> bool:
    """Say whether this is the first use of a neural expert on the CPU since the install."""
    return device.name == "cpu" and not is_compiled(loops.adagrad)


def warm_up(model: str, device: Device) -> None:
    """Run a training step on a throwaway expert, so that no text waits for a compiler."""
    expert = build({"model": model, "slots": 16}, ExpertContext(model, known=2), device)
    ids = np.full(2 * Schedule.batch, LINE_END, np.int32)
    expert.score(TokenBatch.of(0, ids), learn=True)
