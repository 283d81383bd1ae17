"""A neural model together with its words, its streams and its past, as its steps need them."""

from functools import cached_property

import numpy as np

from foreword.protocol.expert import ExpertContext
from foreword.protocol.messages import Ids, Probs
from foreword.workers.devices.base import Array
from foreword.workers.neural import context_cache
from foreword.workers.neural.base import Model
from foreword.workers.neural.prior import Prior
from foreword.workers.neural.rehearsal import RehearsalBuffer
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.shortlist import Shortlist
from foreword.workers.neural.split_softmax import SplitSoftmax
from foreword.workers.neural.stream_state import NeuralStates
from foreword.workers.neural.train_step import TrainStep

_SHORTEST_PASS = 100_000
"""Weight decay takes the rehearsed text to have at least so many tokens."""


class Net:
    """The parts of a neural expert. `update_prior` must come before any use."""

    def __init__(
        self, model: Model, rng: np.random.Generator, schedule: Schedule, context: ExpertContext
    ) -> None:
        self.model, self.device, self.rng, self.schedule = model, model.device, rng, schedule
        self.states = NeuralStates(model, schedule.echo)
        self.shortlist = Shortlist(model.settings.slots, context.known, context.fixed)
        self.prior = Prior(model.settings.slots, schedule.noise_power)
        self.trainer = TrainStep(model, rng, schedule, self.prior)
        self.pace = 1.0
        """Scales the rates at which it learns as it reads."""
        self.rehearsal: RehearsalBuffer | None = None
        if schedule.rehearsals:
            self.rehearsal = RehearsalBuffer(schedule.memory, bool(model.tags))
        self.fading = self.device.upload(context_cache.fading(schedule.echo))
        edges = [each for each in (schedule.head, schedule.middle) if each]
        self.split = SplitSoftmax(model, edges) if schedule.head else None

    @property
    def active_split(self) -> SplitSoftmax | None:
        """The split softmax, once there are slots beyond its head."""
        return self.split if self.split and self.split.edges else None

    @cached_property
    def bias(self) -> Array:
        """Each slot's learnt bias plus its log prior."""
        prior = self.prior.logs
        return self.model.tables["bias"].values[: len(prior), 0] + self.device.upload(prior)

    def update_prior(self, counts: Probs | None = None) -> None:
        """Follow a change to the counts or to the weights."""
        self.prior.update(self.shortlist.counts() if counts is None else counts)
        vars(self).pop("bias", None)
        if self.split:
            self.split.refresh(self.prior)

    def promote(self) -> list[tuple[Ids, Ids]]:
        """Give words the slots that they have earned. Return the rows to move, and where to."""
        self.shortlist.promote()
        moves = map(self.shortlist.reorder, self.split.edges if self.split else ())
        return [(sources, targets) for sources, targets in moves if len(sources)]

    def promote_and_move(self) -> list[Ids]:
        """Do as `promote`, and move the weights. Return the rows that changed."""
        moves = self.promote()
        for sources, targets in moves:
            self.move_rows(self.device.upload(sources), self.device.upload(targets))
        return [targets for _, targets in moves]

    def move_rows(self, sources: Array, targets: Array) -> None:
        for table in self.model.tables.values():
            table.move_rows(sources, targets)

    def with_tags(self, grams: Ids, tags: Ids) -> Ids:
        """Append the earlier tags' rows to `grams`. A token's own tag would give it away."""
        return np.hstack([grams, self.model.tags.encode(tags[:, 1:])]) if self.model.tags else grams

    def sample(self) -> tuple[Ids, Ids]:
        """Draw a batch of earlier tokens to rehearse: their ids and tags, each with its context."""
        assert self.rehearsal
        model = self.model
        reach = max(model.reach, model.tags.reach if model.tags else 0)
        return self.rehearsal.sample(self.rng, self.schedule.batch, reach, model.span)

    def decay(self) -> bool:
        """Do as `TrainStep.decay`, after a batch's rehearsals."""
        schedule, past = self.schedule, self.rehearsal
        if not (past and schedule.decay):
            return False
        owed = schedule.decay * schedule.batch * schedule.rehearsals
        return self.trainer.decay(lambda: owed * self.pace / max(past.held, _SHORTEST_PASS))

    def earlier(self, ids: Ids, tags: Ids) -> tuple[Ids, Ids]:
        """Return the grams of earlier tokens, and the longer contexts that `Model.recall` takes."""
        slots = self.shortlist.slots(ids[:, : 1 + self.model.reach])
        grams = self.with_tags(slots[:, : 1 + self.model.window], tags)
        return grams, self.with_tags(slots, tags)[:, 1:]
