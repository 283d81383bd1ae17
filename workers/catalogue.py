"""The neural experts by name."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from foreword.protocol.messages import LINE_END, Read
from foreword.protocol.trees import Tree
from foreword.workers.device import Device
from foreword.workers.expert import LocalHost
from foreword.workers.fofe import Fofe, FofeSettings
from foreword.workers.model import Model
from foreword.workers.neural import NeuralExpert, Schedule
from foreword.workers.tfrbm import Tfrbm, TfrbmSettings

MODELS: dict[str, tuple[Callable[..., Model], Callable[..., Any]]] = {
    "fofe": (Fofe, FofeSettings),
    "tfrbm": (Tfrbm, TfrbmSettings),
}


def host_expert(name: str, device: Device, seed: int, words: int, saved: Tree | None) -> LocalHost:
    """A new expert, or the saved one with the sizes and rates that it was made with.

    Random numbers are drawn on the host, so a seed means the same on every device.
    """
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    model, settings = MODELS[name]
    sizes, schedule = (saved["settings"], saved["schedule"]) if saved else ({}, {})
    expert = NeuralExpert(model(device, rng, settings(**sizes)), rng, words, Schedule(**schedule))
    return LocalHost(expert, saved)


def warm_up(name: str, device: Device) -> None:
    """Have a throwaway expert take a learning step, so that no text waits for a compiler."""
    ids = np.full(2 * Schedule.batch, LINE_END, np.int32)
    stream, length = np.zeros(1, np.int64), np.array([len(ids)], np.int32)
    host_expert(name, device, 0, 2, None).submit(Read(stream, length, ids, learn=True))
