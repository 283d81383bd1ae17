"""How much memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIMITS = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
"""The files with a control group's limits, by its controller. Version 2 names no controller."""


def available_memory(root: Path = Path("/")) -> int:
    """Return the machine's memory in bytes, or the limit of its container or service if lower."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_group_limits(root)])


def _group_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's control groups, and of all the groups that hold them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            for group in Path(name.lstrip("/")), *Path(name.lstrip("/")).parents:
                for file in _LIMITS.get(controller, ()):
                    with suppress(OSError, ValueError):  # It may be missing, or say "max".
                        yield int((root / "sys/fs/cgroup" / controller / group / file).read_text())
