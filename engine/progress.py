"""The progress bar of every command."""

from threading import RLock

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """A bar that locks against threads only. From Python 3.14, tqdm's own lock starts a process."""

    _lock = RLock()
