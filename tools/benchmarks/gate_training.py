"""Collects what the Predictor's columns gave for the words that came, and fits a gate to that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from foreword.engine.suggest import words
from foreword.engine.suggest.columns import NEW, Columns
from foreword.engine.suggest.gate import FLOOR
from foreword.engine.suggest.local_backend import LocalBackend
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.pretrained_words import PretrainedWords
from foreword.protocol.messages import Floats, Probs

_PUNCTUATION = 0.2
"""How much it matters whether a word comes at all, beside which word it is."""


@dataclass(frozen=True)
class Example:
    signals: dict[str, float]
    columns: dict[str, tuple[float, float]]
    """Each one's probability of the word that came, and of any word."""
    offsets: dict[str, float]
    is_word: bool


def _rated(probs: Probs | Floats, number: int | None, not_words: float) -> tuple[float, float]:
    """Return an example's pair. A word that nothing knows gets what the column leaves over."""
    if number is None:
        return max(1 - float(probs.sum()), 0), 1 - not_words
    return float(probs[number]) if 0 <= number < len(probs) else 0, 1 - not_words


def _of_words(columns: Columns, personal: PersonalModel, key: str) -> Example:
    text, number = columns.text, personal.number(key)
    size = len(personal.probs) - len(text.shared)
    own = None
    if number is not None:
        own = (
            number - size
            if number >= size
            else np.append(np.flatnonzero(text.shared == number), -1)[0]
        )
    rated = {name: _rated(probs, number, probs[0]) for name, probs in columns.base.items()}
    for name, probs in columns.own.items():
        rated[name] = _rated(probs, own, probs[~text.are_words].sum())
    return Example(
        columns.signals, rated | {NEW: (number is None, 1)}, columns.offsets, words.is_word(key)
    )


def _with_pretrained(
    pretrained: PretrainedWords, columns: Columns, personal: PersonalModel, key: str
) -> Example:
    added, signals = pretrained.columns(personal.probs, columns)
    marks = np.append(0, np.flatnonzero(~columns.text.are_words) - len(columns.text.shared))
    number = personal.number(key)
    rated = {name: _rated(probs, number, probs[marks].sum()) for name, probs in added.items()}
    return Example(columns.signals | signals, rated, {}, words.is_word(key))


def examples(
    backend: LocalBackend, profile: str, lines: list[str], pretrained: PretrainedWords | None = None
) -> Iterator[Example]:
    """Type lines and learn each. Every piece that is not within a word makes an example."""
    handlers = backend.profile_handlers
    models = handlers.models(profile)
    for line in lines:
        memory = handlers.profile(profile).memory()
        for piece in words.PIECE.finditer(line + "\n"):
            before, key = line[: piece.start()], words.key(piece[0])
            if not words.is_word(key):  # A suggestion is asked for after the space.
                before = before.rstrip() + " "
            columns, personal = backend.run(models.mix(memory, before))
            if not pretrained:
                yield _of_words(columns, personal, key)
            elif personal.number(key) is not None:
                yield _with_pretrained(pretrained, columns, personal, key)
        handlers.profile(profile).learn(line)


def fit(
    data: list[Example], hidden: int, decay: float, steps: int = 4000
) -> dict[str, dict[str, list[float]]]:
    """Return the rows of a gate that makes the words likeliest, given that they are words."""
    torch.manual_seed(0)
    signals = sorted({name for each in data for name in each.signals})
    columns = sorted({name for each in data for name in each.columns})
    inputs = torch.tensor(
        [[each.signals.get(name, 0.0) for name in signals] for each in data]
    ).float()
    pairs = torch.tensor(
        [[each.columns.get(name, (-1.0, -1.0)) for name in columns] for each in data]
    ).float()
    offsets = torch.tensor([[each.offsets.get(name, 0.0) for name in columns] for each in data])
    are_words = torch.tensor([each.is_word for each in data])
    first = (torch.randn(len(signals), hidden) / len(signals) ** 0.5).requires_grad_()
    second = torch.zeros(hidden + 1, len(columns), requires_grad=True)
    optimiser = torch.optim.Adam([first, second], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        some = torch.randint(len(data), (512,))
        came, any_word = pairs[some].unbind(2)
        present = any_word > -0.5
        logits = torch.nn.functional.softsign(inputs[some] @ first) @ second[:-1] + second[-1]
        logits = logits + offsets[some]
        weights = (1 - FLOOR) * logits.masked_fill(~present, -torch.inf).softmax(1)
        weights = weights + FLOOR * present / present.sum(1, keepdim=True)
        a_word = (weights * any_word).sum(1).clamp(1e-6, 1 - 1e-6)
        which = ((weights * came).sum(1) / a_word + 1e-12).log()
        logs = torch.where(
            are_words[some], which + _PUNCTUATION * a_word.log(), _PUNCTUATION * (1 - a_word).log()
        )
        optimiser.zero_grad()
        (decay * (first.square().sum() + second[:-1].square().sum()) - logs.mean()).backward()
        optimiser.step()
        schedule.step()
    return {
        "signals": dict(
            zip(signals, first.detach().double().numpy().round(3).tolist(), strict=True)
        ),
        "columns": dict(
            zip(columns, second.detach().T.double().numpy().round(3).tolist(), strict=True)
        ),
    }
