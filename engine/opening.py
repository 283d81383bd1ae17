"""A `Learner` from settings or from what was stored, and back into a directory."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from foreword.engine import counting
from foreword.engine.arpa import read_arpa
from foreword.engine.coordinator import Engine
from foreword.engine.learner import Learner
from foreword.engine.settings import Settings
from foreword.engine.storage.directory import Directory, Stored
from foreword.engine.tagged import read_tagged
from foreword.engine.tagger import Tagger
from foreword.protocol.trees import Tree
from foreword.workers import compiling
from foreword.workers.device import Device
from foreword.workers.kernels.cpu import Cpu

if TYPE_CHECKING:
    from foreword.engine.crew import Crew
    from foreword.engine.flags import Flags


def learner_from(
    settings: Settings,
    tree: Tree | None,
    place: "Crew | Device",
    waiting: Callable[[], None],
    flags: "Flags | None",
) -> Learner:
    """It takes over the arrays of `tree`. A new model reads the files that `flags` name."""
    if "kn" in settings.experts and not compiling.is_compiled(counting.read):
        compiling.announce()
    tagger = arpa = None
    if settings.uses_tags and tree:
        tagger = Tagger.load(tree["tagger"])
    elif settings.uses_tags:
        tagged = flags and flags.tagger
        tagger = Tagger.from_text(read_tagged(tagged)) if tagged else Tagger.from_lexicon()
    if flags and flags.arpa and not tree:
        arpa = read_arpa(flags.arpa, waiting)
    return Learner(Engine(settings, place, tree, waiting, tagger, arpa), tree)


def open_learner(
    settings: Settings,
    stored: Stored | None,
    place: "Crew | Device",
    waiting: Callable[[], None] = lambda: None,
    flags: "Flags | None" = None,
    quiet: bool = False,
) -> Learner:
    """This uses `stored` up, so that a second copy of the model is not kept.

    If `settings` has another budget than the stored one, the change counts as a record that is in
    no log, so a writer must save a snapshot before it logs any more. The log is read within the
    lower limit on memory, since it may be what used the memory up.
    """
    before = Settings(**stored.tree["settings"]) if stored else settings
    learner = learner_from(before, stored.tree if stored else None, place, waiting, flags)
    if stored:
        stored.tree.clear()
    if 0 < settings.memory < (before.memory or math.inf):
        learner.engine.limit(replace(before.budget, memory=settings.memory))
    if stored and stored.records:
        from tqdm import tqdm

        learner.engine.batch = 1024
        for record in tqdm(
            stored.records, "reading the log", leave=False, disable=quiet or None, delay=1
        ):
            learner.run(learner.take(record))
        learner.engine.drain()
        learner.engine.batch = None
        stored.records.clear()
    if settings.budget != before.budget:
        learner.engine.limit(settings.budget)
        learner.totals.records += 1
    return learner


def open_for_predictions(stored: Stored) -> Learner:
    """In this process, on its CPU, and without a word on the terminal."""
    return open_learner(Settings(**stored.tree["settings"]), stored, Cpu(), quiet=True)


def snapshot_of(learner: Learner) -> Tree:
    saved: list[Tree] = []
    copy = learner.save(saved.append)
    copy()
    learner.engine.drain()
    return saved[0]


def save_learner(learner: Learner, directory: Directory) -> None:
    """Write a snapshot, and wait for it."""
    directory.start_log(learner.totals.records)
    directory.write_snapshot(learner.totals.records, snapshot_of(learner))
