"""Gives each of a cluster's servers a folder with a copy of the model."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack

from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import open_learner, save_learner
from foreword.engine.core.migrations import migrate
from foreword.engine.server.serve import Options
from foreword.engine.storage import files, servers
from foreword.engine.storage.directory import Directory, holds_state, read_state
from foreword.protocol.lines import Masks
from foreword.workers import heap


def lay_out(
    options: Options, count: int, sharers: int, waiting: Callable[[], None], stack: ExitStack
) -> None:
    """Make the state fit the flags and `count` servers, and hold it until `stack` ends.

    If it fits already, each server goes on exactly where it was. Otherwise all start from the
    first one's model, with everyone's text. `sharers` of them will share this machine's memory.
    """
    state, others = options.state, options.state / servers.SERVERS
    with Directory(state) as directory:
        if not _fits(options, count):
            stored = directory.recover()
            settings = options.settings(stored, sharers)
            learner = open_learner(settings, stored, None, waiting, options.flags)
            save_learner(learner, directory)
            with files.naming(others, "written"):
                (new := others.with_suffix(files.UNFINISHED)).mkdir(0o700)
                try:
                    for server in range(2, count + 1):
                        waiting()
                        with Directory(new / str(server)) as copy:
                            save_learner(learner, copy)
                    new.rename(others)
                finally:
                    shutil.rmtree(new, ignore_errors=True)
            del learner
        stack.enter_context(Directory(others))  # Its lock keeps other writers out.
    heap.trim()


def _fits(options: Options, count: int) -> bool:
    state, flags = options.state, options.flags
    wanted = [servers.folder_of(state, server) for server in range(2, count + 1)]
    if not ((state / servers.SERVERS).exists() and servers.other_folders(state) == wanted):
        return False
    if not holds_state(state):
        return False
    stored = read_state(state, whole=False)
    had = migrate(stored.tree)["masks"]
    masks = Masks.union(() if flags.drop_masks else had, flags.masks).sources
    return options.settings(stored) == Settings(**stored.tree["settings"]) and [*masks] == [*had]
