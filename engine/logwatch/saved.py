"""A detector as a stored file, with how far each log was read."""

from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from foreword.engine.core.checkpoint import restored, snapshot_of
from foreword.engine.core.migrations import migrate_watcher
from foreword.engine.logwatch.detector import Detector, Trail
from foreword.engine.logwatch.edits import Places
from foreword.engine.logwatch.fields import Field
from foreword.engine.logwatch.incidents import Remembered
from foreword.engine.logwatch.kinds import Kind, Kinds
from foreword.engine.logwatch.log_file import Position
from foreword.engine.logwatch.monitors import Monitors
from foreword.engine.logwatch.reports import Event, Settings
from foreword.engine.logwatch.rhythm import Burst, Rhythm
from foreword.engine.logwatch.runs import GoodRuns
from foreword.engine.logwatch.session_counts import UsualCounts
from foreword.engine.logwatch.session_judge import Session
from foreword.engine.logwatch.session_key import Sighting, form_of_key
from foreword.engine.logwatch.sessions import Sessions
from foreword.engine.logwatch.tables import columns_of, rows_from
from foreword.engine.logwatch.token_model import new_model
from foreword.engine.logwatch.value_kernel import FIELD
from foreword.engine.logwatch.watcher_4 import to_4
from foreword.engine.logwatch.wording import Wording
from foreword.engine.storage import files
from foreword.protocol import trees
from foreword.protocol.trees import Tree

FORMAT = 4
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
    remembered: Remembered = field(default_factory=Remembered)
    record: int = 0
    """For a server's stream: the number in the server's log of the last record that was read."""
    lines: int = 0
    """The whole lines that the stream has had since it was opened."""
    unfinished: str = ""
    """The stream's text since the last of those."""


def save(path: Path, detector: Detector, progress: Progress) -> None:
    tree = _tree_of(detector) | {
        "positions": [*progress.positions.items()][-_MOST_FILES:],
        "undelivered": progress.undelivered,
        "remembered": msgspec.to_builtins(progress.remembered),
        "stream": [progress.record, progress.lines, progress.unfinished],
    }
    files.write_tree(path, _KIND, 0, tree)


def load(path: Path, settings: Settings) -> tuple[Detector, Progress]:
    """Return what is stored at `path`, or a new detector if nothing is."""
    if not path.exists():
        return Detector(settings), Progress()
    tree = migrate_watcher(files.read_tree(path, _KIND, 0))
    tree = tree if "format" in tree else to_4(tree)
    positions = {file: Position(*position) for file, position in tree["positions"]}
    remembered = msgspec.convert(tree["remembered"], Remembered)
    progress = Progress(positions, tree["undelivered"], remembered, *tree["stream"])
    return _detector_from(tree, settings), progress


def copy_of(detector: Detector) -> Detector:
    return _detector_from(trees.unpack(b"".join(trees.pack(_tree_of(detector)))), detector.settings)


def _tree_of(detector: Detector) -> Tree:
    kinds, fields = detector.kinds, [*detector.kinds.fields.by_id.values()]
    return {
        "format": FORMAT,
        "now": detector.now,
        "warm_up": detector.warm_up,
        "made": kinds.made,
        "kinds": [*map(_pack_kind, kinds.by_number.values())],
        "places": kinds.places.held,
        "values": [*kinds.places.values],
        "fields": [[each.id, each.kind, each.label, each.values] for each in fields],
        "field_rows": columns_of(kinds.fields.rows[np.array([e.row for e in fields], np.intp)]),
        "fields_made": kinds.fields.made,
        "echoes": detector.echoes,
        "words": snapshot_of(detector.wording.model),
        "sequence": snapshot_of(detector.sequence),
        "trails": [
            [name, each.last.number if each.last else 0, each.settled, each.has_times, each.writer]
            for name, each in detector.trails.items()
        ],
        "monitors": detector.monitors.tree(),
        "sessions": _pack_sessions(detector.sessions),
        "runs": [detector.good_runs.count, [*detector.good_runs.shares.items()]],
    }


def _detector_from(tree: Tree, settings: Settings) -> Detector:
    places = Places(tree["places"], tree["values"])
    kinds = Kinds(map(_unpack_kind, tree["kinds"]), places, tree["made"])
    kinds.fields.rows, kinds.fields.made = rows_from(tree["field_rows"], FIELD), tree["fields_made"]
    for row, (number, kind, label, values) in enumerate(tree["fields"]):
        kinds.fields.by_id[number] = Field(number, row, kind, label, values)
        kinds.by_number[kind].fields[label] = kinds.fields.by_id[number]
    sessions = tree["sessions"]
    if sessions and settings.session and sessions["form"] != form_of_key(settings.session):
        sessions = None  # They were of another key.
    models = restored(tree["sequence"]), restored(sessions["model"]) if sessions else new_model()
    wording, monitors = (
        Wording(kinds, restored(tree["words"])),
        Monitors(settings, tree["monitors"]),
    )
    detector = Detector(settings, wording, models, monitors)
    detector.now, detector.warm_up, detector.echoes = tree["now"], tree["warm_up"], tree["echoes"]
    for name, last, *rest in tree["trails"]:
        detector.trails[name] = Trail(kinds.by_number.get(last), *rest)
    if sessions:
        _unpack_sessions(sessions, detector.sessions)
    detector.good_runs = GoodRuns(tree["runs"][0], dict(tree["runs"][1]))
    return detector


def _pack_kind(kind: Kind) -> list[Any]:
    rhythm = kind.rhythm
    history = [astuple(rhythm.burst), rhythm.count, [*rhythm.followers.items()]]
    times = [rhythm.first_time, rhythm.last_time]
    return [
        kind.number,
        kind.words,
        kind.header,
        kind.seen,
        history,
        times,
        kind.level,
        sorted(kind.varied),
    ]


def _unpack_kind(packed: list[Any]) -> Kind:
    number, words, header, seen, (burst, count, followers), times, level, varied = packed
    rhythm = Rhythm(Burst(*burst), count, dict(followers), *times)
    return Kind(number, tuple(words), header, rhythm, seen, level, {*varied})


def _pack_sessions(sessions: Sessions) -> Tree:
    judge, names = sessions.judge, Session.__slots__
    forms = dict.fromkeys(form for each in sessions.sample for form in each.ids)
    numbers = {form: number for number, form in enumerate(forms)}
    return {
        "form": sessions.form,
        "sampled": sessions.sampled,
        "forms": [*forms],
        "sample": [
            [each.source, each.kind, each.tick, [(numbers[k], v) for k, v in each.ids.items()]]
            for each in sessions.sample
        ],
        "open": [[getattr(each, name) for name in names] for each in sessions.open.values()],
        "ended": [[getattr(each, name) for name in names] for each in sessions.ended.values()],
        "waits": [*sessions.waits.items()],
        "starts": sessions.starts,
        "due": sessions.due,
        "model": snapshot_of(judge.model),
        "usual": [*zip(judge.usual.rows, judge.usual.weights, strict=True)],
        "followers": [(kind, [*each.items()]) for kind, each in judge.followers.items()],
        "faults": [*judge.faults.items()],
        "count": judge.count,
    }


def _unpack_sessions(tree: Tree, sessions: Sessions) -> None:
    if tree["form"]:
        sessions.use(tree["form"])
    sessions.sampled, sessions.starts = tree["sampled"], tree["starts"]
    sessions.sample = [
        Sighting(source, kind, tick, {tree["forms"][number]: name for number, name in ids})
        for source, kind, tick, ids in tree["sample"]
    ]
    for each in tree["open"]:
        sessions.add(Session(*each))
    sessions.ended.update(((each[0], each[1]), Session(*each)) for each in tree["ended"])
    sessions.waits = dict(tree["waits"])
    sessions.due.update(tree["due"])
    judge = sessions.judge
    usual, faults = (
        [(tuple(map(tuple, signature)), count) for signature, count in tree[name]]
        for name in ("usual", "faults")
    )
    judge.usual, judge.count = UsualCounts(usual), tree["count"]
    judge.faults.update(dict(faults))
    judge.followers = {kind: dict(each) for kind, each in tree["followers"]}
