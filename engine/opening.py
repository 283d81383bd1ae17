"""A `Learner` from settings or from what was stored, and back into a directory."""

from collections.abc import Callable

from tqdm import tqdm

from foreword.engine.coordinator import Engine
from foreword.engine.crew import Crew
from foreword.engine.learner import Learner
from foreword.engine.settings import Settings
from foreword.engine.storage.directory import Directory, Stored
from foreword.protocol.trees import Tree
from foreword.workers.device import Device


def open_learner(
    settings: Settings,
    stored: Stored | None,
    place: Crew | Device,
    waiting: Callable[[], None] = lambda: None,
) -> Learner:
    """This uses `stored` up, so that a second copy of the model is not kept."""
    tree = stored.tree if stored else None
    learner = Learner(Engine(settings, place, tree, waiting), tree)
    if stored:
        stored.tree.clear()
        learner.engine.batch = 1024
        for record in tqdm(stored.records, "reading the log", leave=False, disable=None, delay=1):
            learner.run(learner.take(record))
        learner.engine.drain()
        learner.engine.batch = None
        stored.records.clear()
    return learner


def save_learner(learner: Learner, directory: Directory) -> None:
    """Write a snapshot, and wait for it."""
    saved: list[Tree] = []
    directory.start_log(learner.totals.records)
    copy = learner.save(saved.append)
    copy()
    learner.engine.drain()
    directory.write_snapshot(learner.totals.records, saved[0])
