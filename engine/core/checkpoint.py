"""Builds a `Learner` from settings or a stored state, and saves one to a directory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.settings import CHANGEABLE, Settings
from foreword.engine.core.engine import Engine
from foreword.engine.core.learner import Learner
from foreword.engine.core.migrations import migrate
from foreword.engine.core.tagger import Tagger
from foreword.engine.experts import mapped, ngram_table
from foreword.engine.experts.arpa_model import first_state
from foreword.engine.experts.arpa_reader import Arpa
from foreword.engine.storage.directory import Directory, Stored
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.protocol.errors import InputError
from foreword.protocol.lines import Masks
from foreword.protocol.trees import Tree
from foreword.workers import compiling
from foreword.workers.pretrained.settings import KIND as PRETRAINED
from foreword.workers.pretrained.weights import locate

if TYPE_CHECKING:
    from foreword.engine.config.loader import Flags
    from foreword.engine.core.supervisor import Supervisor

Given = tuple[Sequence[str], dict[str, Tree]]
"""The words that a new model starts with, and the states of the experts that come ready made."""


def arpa_expert(arpa: Arpa, settings: Settings) -> Given:
    words = arpa.words
    known = len(Vocabulary(settings.vocabulary, words))
    return words, {"arpa": first_state(arpa.cells, words, known)}


def settings_for(flags: "Flags", stored: Stored | None, owner: object) -> Settings:
    """Combine flags with the settings of the state at `owner`, if any, which is migrated."""
    return flags.settings(migrate(stored.tree)["settings"] if stored else None, owner)


def refit(tree: Tree, settings: Settings) -> bool:
    """Fit a snapshot to the experts of `settings`, and say if those are others than it had.

    An expert that is gained has no state in the tree, and so starts afresh.
    """
    changed = set(tree["settings"]["experts"]) != set(settings.experts)
    tree["experts"] = {n: each for n, each in tree["experts"].items() if n in settings.experts}
    for name in tree["experts"].keys() & settings.recipes.keys():
        saved, installed = tree["versions"].get(name, 1), settings.spec(name).version
        if saved != installed:
            raise InputError(
                f"the expert '{name}' was saved by version {saved} of its code, but version "
                f"{installed} is installed: install that one, or add --drop-experts {name}"
            )
    if changed:
        budget = {key: tree["settings"].get(key, 0) for key in CHANGEABLE}
        tree["settings"] = asdict(settings) | budget
    return changed


def restored(tree: Tree) -> Learner:
    """Return the model that a snapshot of any format holds, in this process."""
    settings = Settings(**migrate(tree)["settings"])
    refit(tree, settings)
    return learner_from(settings, tree)


def learner_from(
    settings: Settings,
    tree: Tree | None,
    supervisor: "Supervisor | None" = None,
    waiting: Callable[[], None] = lambda: None,
    flags: "Flags | None" = None,
    given: Given | None = None,
) -> Learner:
    """Build a model, taking over the arrays of `tree`. A new one reads the files of `flags`."""
    if "kn" in settings.experts and not compiling.is_compiled(ngram_table.read):
        compiling.announce()
    for name, recipe in settings.recipes.items():
        if recipe["model"] == PRETRAINED:
            asked_for = not (tree and name in tree["experts"]) or bool(flags and flags.pretrained)
            locate(recipe["name"], download=asked_for)
    tagger = None
    if settings.uses_tags and tree and "tagger" in tree:
        tagger = Tagger.load(tree["tagger"])
    elif settings.uses_tags:
        tagged = flags and flags.tagger
        tagger = Tagger.from_text(read_tagged(tagged)) if tagged else Tagger.from_lexicon()
    if flags and flags.arpa and "arpa" in settings.experts and not (tree or given):
        given = arpa_expert(mapped.load(flags.arpa, waiting), settings)
    words, prebuilt = given or ((), {})
    return Learner(Engine(settings, supervisor, tree, waiting, tagger, words, prebuilt), tree)


def open_learner(
    settings: Settings,
    stored: Stored | None,
    supervisor: "Supervisor | None" = None,
    waiting: Callable[[], None] = lambda: None,
    flags: "Flags | None" = None,
    quiet: bool = False,
) -> Learner:
    """Build a model and replay its log, emptying `stored` so that no second copy is kept.

    A change of budget, experts or masks counts as a record that is in no log, so a writer must
    save a snapshot before it logs any more. The log is read within the lower limit on memory,
    since it may be what used the memory up.
    """
    other_experts = bool(stored and refit(stored.tree, settings))
    before = Settings(**stored.tree["settings"]) if stored else settings
    learner = learner_from(before, stored.tree if stored else None, supervisor, waiting, flags)
    if stored:
        stored.tree.clear()
    if 0 < settings.memory < (before.memory or math.inf):
        learner.engine.limit(replace(before.budget, memory=settings.memory))
    if stored and stored.records:
        from foreword.engine.progress import Bar

        learner.engine.batch = 1024
        for record in Bar(
            stored.records, "reading the log", leave=False, disable=quiet or None, delay=1
        ):
            learner.run(learner.take(record))
        learner.engine.drain()
        learner.engine.batch = None
        stored.records.clear()
    if settings.budget != before.budget:
        learner.engine.limit(settings.budget)
    had = learner.masks.sources
    if flags:
        learner.masks = Masks.union(() if flags.drop_masks else had, flags.masks)
    if learner.masks and settings.vocab_size:
        raise InputError("--mask needs a model of words, not of token ids or bytes")
    if (
        settings.budget != before.budget
        or other_experts
        or (stored and learner.masks.sources != had)
    ):
        learner.totals.records += 1
    return learner


def settings_of(stored: Stored) -> Settings:
    """Return the settings of a stored state, which is migrated."""
    return Settings(**migrate(stored.tree)["settings"])


def open_for_predictions(stored: Stored) -> Learner:
    """Open a stored model in this process, on the CPU, without printing anything."""
    return open_learner(settings_of(stored), stored, quiet=True)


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
