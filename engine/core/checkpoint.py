"""A `Learner` from settings or from what was stored, and back into a directory."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from foreword.engine.config.settings import Settings
from foreword.engine.core.engine import Engine
from foreword.engine.core.streams import Learner
from foreword.engine.core.tagger import Tagger
from foreword.engine.experts import ngram_table
from foreword.engine.experts.arpa_format import read_arpa
from foreword.engine.storage.directory import Directory, Stored
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.protocol.trees import Tree
from foreword.workers import compiling
from foreword.workers.devices.base import Device
from foreword.workers.devices.cpu import Cpu

if TYPE_CHECKING:
    from foreword.engine.config.loader import Flags
    from foreword.engine.core.supervisor import Supervisor


def learner_from(
    settings: Settings,
    tree: Tree | None,
    place: "Supervisor | Device",
    waiting: Callable[[], None],
    flags: "Flags | None",
) -> Learner:
    """It takes over the arrays of `tree`. A new model reads the files that `flags` name."""
    if "kn" in settings.experts and not compiling.is_compiled(ngram_table.read):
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
    place: "Supervisor | Device",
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
