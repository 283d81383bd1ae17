"""A cluster's state. Server 1 writes to the directory itself, and server N to `servers/N`.

Each logs the others' text too, but a little later. So the whole model is the directory's own, with
whatever else the others' logs hold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from foreword.engine.storage.files import Damaged, naming, numbered, numbers
from foreword.engine.storage.log import Record, read_segment
from foreword.protocol.trees import Tree

SERVERS = "servers"


def folder_of(state: Path, server: int) -> Path:
    return state if server == 1 else state / SERVERS / str(server)


def other_folders(state: Path) -> list[Path]:
    """Return the folders of all servers but the first."""
    with naming(state / SERVERS, "read"):
        folders = [each for each in (state / SERVERS).glob("*") if each.name.isdecimal()]
        return sorted(folders, key=lambda each: int(each.name))


def logged(folder: Path) -> Iterator[tuple[int, Record]]:
    """Yield each record of all the logs that a folder still has, after how many came before it."""
    for first in numbers(folder, "log"):
        yield from enumerate(read_segment(numbered(folder, "log", first), first).records, first)


def unheard(state: Path, snapshot: Tree, records: Sequence[Record]) -> list[Record]:
    """Return what the other servers have accepted, and the first one's snapshot and log lack."""
    if not (folders := other_folders(state)):
        return []
    heard = {n: row[0] for n, row in enumerate(snapshot["totals"].get("servers", ()), 1)}
    heard |= {each.server: each.serial for each in records}
    missing = []
    for folder in folders:
        for _, record in logged(folder):
            due = heard.get(record.server, 0) + 1
            if record.overheard or record.serial < due:
                continue
            if record.serial > due:
                raise Damaged(
                    f"{folder}: has lost records that the other servers need; "
                    "move it away to give up the rest of its text"
                )
            heard[record.server] = due
            missing.append(replace(record, overheard=True))
    return missing
