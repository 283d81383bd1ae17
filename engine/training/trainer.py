"""`foreword train`: several passes over a text, with a checkpoint after each.

The text is counted once. The neural experts then learn its tokens in random order, pass after pass,
and are scored on the validation text. Last, the mixer learns from that text, which no expert keeps.
"""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import learner_from, refit, settings_for, snapshot_of
from foreword.engine.core.learner import IN_FLIGHT, Learner
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.evaluation.metrics import ScoreTotals
from foreword.engine.interrupts import Interrupts
from foreword.engine.progress import Bar
from foreword.engine.storage.directory import Directory
from foreword.engine.text.tokenise import Tokens
from foreword.engine.training.hyperparameters import Hyperparameters
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import InputError
from foreword.protocol.messages import UNKNOWN, Ids, Ping, TrainBatch
from foreword.protocol.trees import Tree
from foreword.workers.neural.settings import reach, span

ROWS, SKIMMED = 4096, 16384
"""Tokens in a training batch, and in a message that is only counted."""
WARM_UP = 200_000
MIXER_PASSES, MIXER_TOKENS = 5, 1_000_000
"""The mixer's most passes over the validation text, and the most tokens that they may add up to."""

Text = Callable[[bool], Iterable[Tokens]]
"""Reads a file, given whether the model is pretokenized."""

log = logging.getLogger("foreword")


@dataclass
class Progress:
    """The record of a training run, which a checkpoint holds beside the model."""

    plan: dict[str, Any]
    digest: str
    passes: list[dict[str, Any]] = field(default_factory=list)
    result: dict[str, Any] | None = None

    def scores(self, expert: str) -> list[float]:
        return [each["perplexity"][expert] for each in self.passes if expert in each["perplexity"]]

    def setbacks(self, expert: str) -> list[bool]:
        """Return, for each of an expert's passes, whether it was undone for not improving."""
        scores = self.scores(expert)
        return [each >= min(scores[:i], default=math.inf) for i, each in enumerate(scores)]


class Trainer:
    """Trains a model in a state directory, resuming from the checkpoint there if it has one."""

    def __init__(
        self, flags: Flags, hp: Hyperparameters, device: str, interrupts: Interrupts, folder: Path
    ) -> None:
        self._flags, self._hp, self._device = flags, hp, device
        self._interrupts, self._folder = interrupts, folder

    def run(self, text: Text, valid: Text) -> dict[str, Any]:
        """Train on `text`, validate on `valid`, and return the figures that `--json` prints."""
        with Directory(self._folder) as self._directory:
            stored = self._directory.recover()
            if stored and (stored.records or "training" not in stored.tree):
                raise InputError(
                    f"{self._folder}: holds a state that training cannot go on from: "
                    "save to another directory"
                )
            self._tree = stored.tree if stored else None
            self._settings = settings_for(self._flags, stored, self._folder)
            if self._tree and refit(self._tree, self._settings):
                raise InputError(
                    f"{self._folder}: was trained with other experts: change them with "
                    "'replay --load', or save to another directory"
                )
            self._valid = list(self._interrupts.awaited(valid(self._settings.pretokenized)))
            with self._learner() as learner:
                self._read_text(learner, text(self._settings.pretokenized))
            while self._active_experts():
                with self._learner() as learner:
                    while self._active_experts() and self._run_pass(learner):
                        pass
            if not self._progress.result:
                with self._learner() as learner:
                    self._fit_mixer(learner)
        return {"tokens": len(self._grams), "passes": self._progress.passes} | {
            "valid": self._progress.result,
            "device_reason": self._device_reason,
        }

    @contextmanager
    def _learner(self) -> Iterator[Learner]:
        """Open a copy of the model as of the last checkpoint."""
        with closing(Supervisor(self._device)) as supervisor:
            tree, waiting = deepcopy(self._tree), self._interrupts.check
            learner = learner_from(self._settings, tree, supervisor, waiting, self._flags)
            self._device_reason = supervisor.device_reason or None
            yield learner

    def _read_text(self, learner: Learner, pieces: Iterable[Tokens]) -> None:
        """Count the text, unless that has been done, and keep its ids."""
        engine = learner.engine
        stream = learner.open() if self._tree else learner.stream(DEFAULT_STREAM)
        digest, parts = hashlib.sha256(), []
        bar = Bar(desc="reading", unit=" tokens", unit_scale=True, leave=False, disable=None)
        with bar:
            for piece in _equal_pieces(self._interrupts.awaited(pieces)):
                if self._tree:
                    parts.append(stream.tokens.look_up(piece.words, piece.tags))
                else:
                    parts.append(learner.count_only(stream, piece))
                engine.wait(IN_FLIGHT)
                digest.update(_digest_bytes(piece))
                bar.update(len(piece.words))
        for piece in Tokens([""], 0), *self._valid:
            digest.update(_digest_bytes(piece))
        context = max(map(reach, self._settings.neural.values()), default=0)
        self._grams, self._tags = (_windows(each, context) for each in zip(*parts, strict=True))
        asked = Progress(asdict(self._hp), digest.hexdigest())
        self._progress = Progress(**self._tree["training"]) if self._tree else asked
        if (self._progress.plan, self._progress.digest) != (asked.plan, asked.digest):
            flags = " ".join(f"--{name} {value}" for name, value in self._progress.plan.items())
            made = "on other text" if self._progress.plan == asked.plan else f"with {flags}"
            raise InputError(f"{self._folder}: was trained {made}: save to another directory")
        if self._tree:
            log.info(f"{self._folder} has had {len(self._progress.passes)} passes")
        else:
            self._checkpoint(snapshot_of(learner))

    def _active_experts(self) -> list[str]:
        """Return the experts that still have passes to run."""
        if len(self._progress.passes) == self._hp.passes:
            return []
        spent = [True] * self._hp.patience
        setbacks = self._progress.setbacks
        return [name for name in self._settings.neural if setbacks(name)[-len(spent) :] != spent]

    def _run_pass(self, learner: Learner) -> bool:
        """Run one pass. Return False if any expert's was undone, which leaves `learner` stale."""
        began = time.monotonic()
        hp, progress, engine = self._hp, self._progress, learner.engine
        done, tokens, experts = len(progress.passes), len(self._grams), self._active_experts()
        spans = {name: span(self._settings.neural[name]) for name in experts}
        orders = {n: _shuffled(tokens, n, [self._settings.seed, done]) for n in {*spans.values()}}
        halved = {name: 0.5 ** sum(progress.setbacks(name)) for name in experts}
        title = f"pass {done + 1} of {hp.passes}"
        with Bar(None, title, tokens, False, unit=" tokens", unit_scale=True, disable=None) as bar:
            for start in range(0, tokens, ROWS):
                count, batches = min(ROWS, tokens - start), dict[str, TrainBatch]()
                share = _rate_share(done * tokens + start, hp.passes * tokens)
                decay = share * hp.decay * count / tokens
                for name, k in halved.items():
                    rows = orders[spans[name]][start : start + ROWS]
                    tags = (self._tags[rows] if len(self._tags) else self._tags).ravel()
                    rates = k * share * hp.rate, hp.dropout, k * decay
                    batches[name] = TrainBatch(count, self._grams[rows].ravel(), tags, *rates)
                engine.train(Ping(), batches)
                engine.wait(IN_FLIGHT)
                bar.update(count)
            engine.drain()
            seconds = time.monotonic() - began
            tree = snapshot_of(learner)
            scored = self._validate(learner, learn=False)["experts"]
        scores = {name: scored[name]["perplexity"] for name in experts}
        progress.passes.append({"perplexity": scores, "seconds": seconds})
        worse = [name for name in experts if progress.setbacks(name)[-1]]
        for name in worse:
            assert self._tree
            tree["experts"][name] = self._tree["experts"][name]
        self._checkpoint(tree)
        shown = (f"{n} {scores[n]:.1f}{' (undone)' if n in worse else ''}" for n in experts)
        log.info(f"{title}, {tokens / seconds:,.0f} tokens/s: {', '.join(shown)}")
        return not worse

    def _validate(self, learner: Learner, learn: bool) -> dict[str, Any]:
        totals = ScoreTotals(self._settings.experts)
        stream = learner.stream(DEFAULT_STREAM)
        stream = stream if learn else stream.next_line()
        for piece in self._valid:
            learner.run(stream.pass_on(piece, totals.add_passage))
        if not learn:
            stream.tokens.close()
        learner.engine.drain()
        return totals.figures()

    def _fit_mixer(self, learner: Learner) -> None:
        """Fit the mixer on the validation text. Experts learn it as in use, but are not saved."""
        assert self._tree
        tokens, mixer = sum(len(each.words) for each in self._valid), learner.engine.mixer
        repeats = min(MIXER_PASSES, MIXER_TOKENS // max(tokens, 1)) - 1
        mixer.lessons = [] if repeats > 0 else None
        self._progress.result = self._validate(learner, learn=True)
        mixer.relearn(repeats)
        self._checkpoint(self._tree | {"mixer": snapshot_of(learner)["mixer"]})

    def _checkpoint(self, tree: Tree) -> None:
        number = tree["totals"]["records"] = (self._tree or tree)["totals"]["records"] + 1
        self._tree = tree | {"training": asdict(self._progress)}
        self._directory.start_log(number)
        self._directory.write_snapshot(number, self._tree)


def _shuffled(tokens: int, span: int, seed: list[int]) -> NDArray[np.int64]:
    """Return the tokens' numbers in random order, but in runs of `span` that follow on."""
    rng = np.random.default_rng(seed)
    starts, runs = span * rng.permutation(tokens // span), tokens - tokens % span
    order = np.append(starts[:, None] + np.arange(span), np.arange(runs, tokens))
    return (order + rng.integers(span)) % max(tokens, 1)  # Each pass cuts in other places.


def _rate_share(done: int, total: int) -> float:
    """Return the share of the full rate: a short rise, steady to half way, a linear fall to 0.

    Adagrad's first steps are its largest, and without the rise they switch ReLUs off for good.
    """
    return min((done + ROWS) / min(WARM_UP, total / 4), 1.0, 2 - 2 * done / total)


def _equal_pieces(pieces: Iterable[Tokens]) -> Iterator[Tokens]:
    """Regroup tokens into equal messages however a file is stored: words get slots between them."""
    words, tags, size = list[str](), list[str](), 0
    for piece in pieces:
        words += piece.words
        tags += piece.tags
        size += piece.size
        while len(words) >= SKIMMED:
            yield Tokens(words[:SKIMMED], size, tags[:SKIMMED])
            words, tags, size = words[SKIMMED:], tags[SKIMMED:], 0
    yield Tokens(words, size, tags)


def _digest_bytes(piece: Tokens) -> bytes:
    """Serialise tokens and tags for the digest, in the same way however the text is cut."""
    pairs = zip(piece.words, piece.tags or [""] * len(piece.words), strict=True)
    return "".join(f"{len(word)} {word}{tag} " for word, tag in pairs).encode()


def _windows(parts: Iterable[Ids], context: int) -> Ids:
    """Return a row for each id: the id, then the `context` ids before it, latest first."""
    padded = np.concatenate([np.full(context + 1, UNKNOWN, np.int32), *parts])
    return sliding_window_view(padded, context + 1)[1:, ::-1]
