"""The neural experts by name."""

import zlib
from collections.abc import Callable

import numpy as np

from foreword.protocol.messages import LINE_END
from foreword.workers.device import Device
from foreword.workers.fofe import Fofe, FofeSettings
from foreword.workers.model import Model
from foreword.workers.neural import NeuralExpert, Schedule
from foreword.workers.tfrbm import Tfrbm, TfrbmSettings

MODELS: dict[str, Callable[[Device, np.random.Generator], Model]] = {
    "fofe": lambda device, rng: Fofe(device, rng, FofeSettings()),
    "tfrbm": lambda device, rng: Tfrbm(device, rng, TfrbmSettings()),
}


def build_expert(name: str, device: Device, seed: int, words: int) -> NeuralExpert:
    """Random numbers are drawn on the host, so a seed means the same on every device."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return NeuralExpert(MODELS[name](device, rng), rng, words, Schedule())


def warm_up(name: str, device: Device) -> None:
    """Have a throwaway expert take a learning step, so that no text waits for a compiler."""
    expert = build_expert(name, device, seed=0, words=2)
    expert.read(expert.start(), np.full(2 * Schedule.batch, LINE_END, np.int32), learn=True)
