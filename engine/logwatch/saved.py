"""A detector as a stored file, with how far each log was read."""

from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from foreword.engine.core.checkpoint import restored, snapshot_of
from foreword.engine.core.migrations import migrate_watcher
from foreword.engine.logwatch.alerts import Event
from foreword.engine.logwatch.detector import Detector, Trail
from foreword.engine.logwatch.edits import Places
from foreword.engine.logwatch.fields import Field
from foreword.engine.logwatch.kinds import Kind, Kinds
from foreword.engine.logwatch.log_file import Position
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.rhythm import Burst, Rhythm
from foreword.engine.logwatch.thresholds import Threshold
from foreword.engine.logwatch.wording import Wording
from foreword.engine.storage import files

_KIND = b"WTCH"
_MOST_FILES = 10_000
"""Positions that are kept: those of the files read last."""

Positions = dict[bytes, Position]
"""How far each file has been read, by its absolute path."""


@dataclass
class Progress:
    """How far a detector's input has been read, and what is yet to be done about it."""

    positions: Positions = field(default_factory=dict)
    undelivered: list[Event] = field(default_factory=list)
    record: int = 0
    """For a server's stream: the number in the server's log of the last record that was read."""
    lines: int = 0
    """The whole lines that the stream has had since it was opened."""
    unfinished: str = ""
    """The stream's text since the last of those."""


def save(path: Path, detector: Detector, progress: Progress) -> None:
    wording, trails = detector.wording, detector.trails.items()
    tree = {
        "now": detector.now,
        "warm_up": detector.warm_up,
        "made": wording.kinds.made,
        "kinds": [*map(_pack_kind, wording.kinds.by_number.values())],
        "places": wording.kinds.places.held,
        "values": [*wording.kinds.places.values],
        "changes": wording.changes,
        "words": snapshot_of(wording.model),
        "sequence": snapshot_of(detector.sequence),
        "trails": [[name, t.last.number if t.last else 0, t.settled] for name, t in trails],
        "thresholds": {name: [*each.recent] for name, each in detector.thresholds.items()},
        "positions": [*progress.positions.items()][-_MOST_FILES:],
        "undelivered": progress.undelivered,
        "stream": [progress.record, progress.lines, progress.unfinished],
    }
    files.write_tree(path, _KIND, 0, tree)


def load(path: Path, settings: Settings) -> tuple[Detector, Progress]:
    """Return what is stored at `path`, or a new detector if nothing is."""
    if not path.exists():
        return Detector(settings), Progress()
    tree = migrate_watcher(files.read_tree(path, _KIND, 0))
    places = Places(tree["places"], tree["values"])
    kinds = Kinds(map(_unpack_kind, tree["kinds"]), places, tree["made"])
    wording = Wording(kinds, restored(tree["words"]), tree["changes"])
    detector = Detector(settings, wording, restored(tree["sequence"]))
    detector.now, detector.warm_up = tree["now"], tree["warm_up"]
    for name, last, settled in tree["trails"]:
        detector.trails[name] = Trail(kinds.by_number.get(last), settled)
    for name, recent in tree["thresholds"].items():
        detector.thresholds[name] = Threshold(name, settings.sensitivity, recent)
    positions = {file: Position(*position) for file, position in tree["positions"]}
    return detector, Progress(positions, tree["undelivered"], *tree["stream"])


def _pack_kind(kind: Kind) -> list[Any]:
    rhythm = kind.rhythm
    history = [astuple(rhythm.burst), rhythm.count, rhythm.usual, rhythm.peak]
    fields = {
        label: [each.count, sorted(each.seen), each.varies, each.highest, each.unit]
        for label, each in kind.fields.items()
    }
    followers = [*rhythm.followers.items()]
    return [kind.number, kind.words, kind.header, kind.seen, history, followers, fields]


def _unpack_kind(packed: list[Any]) -> Kind:
    number, words, header, seen, (burst, count, usual, peak), followers, fields = packed
    rhythm = Rhythm(Burst(*burst), count, usual, peak, dict(followers))
    kind = Kind(number, tuple(words), header, rhythm, seen)
    for label, (count, values, varies, highest, unit) in fields.items():
        kind.fields[label] = Field(count, set(values), varies, highest, unit)
    return kind
