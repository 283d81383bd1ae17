"""Whatever happens to the files, what is read back is right, or the error names the file."""

import shutil

import numpy as np
import pytest

from foreword.engine.core.producers import Producers
from foreword.engine.server.backlog import Backlog
from foreword.engine.storage import files
from foreword.engine.storage.directory import Directory, read_state
from foreword.engine.storage.log import Record
from foreword.engine.storage.spool import read_spool, write_spool
from foreword.protocol.errors import StorageError

RECORDS = [
    Record("a", "one\n"),
    Record("b", tokens=["two", "\n"], producer="p", seq=1),
    Record("a", close=True),
    Record("default", "fünf\n", piped=True),
    Record("a", "six"),
    Record("c"),
]


def name(kind, number):
    return f"{kind}-{number:016}"


def snapshot(directory, number):
    directory.start_log(number)
    directory.write_snapshot(number, {"taken": np.arange(number)})


@pytest.fixture
def folder(tmp_path):
    """Snapshots after 0, 1 and 3 records, of which the first has been compacted away."""
    with Directory(tmp_path) as directory:
        assert directory.recover() is None
        for i, record in enumerate(RECORDS):
            if i in (0, 1, 3):
                snapshot(directory, i)
            directory.append(record)
    return tmp_path


def known(folder):
    """How many records the state stands for, having checked them."""
    stored = read_state(folder)
    assert stored.tree["taken"].tolist() == list(range(stored.number))
    count = stored.number + len(stored.records)
    assert stored.records == RECORDS[stored.number : count]
    return count


def flips(path):
    data = path.read_bytes()
    for at in range(len(data)):
        for bit in 1, 128:
            path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            yield


def cuts(path):
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        yield size


def test_two_snapshots_and_their_logs_are_kept(folder):
    kept = [name(kind, number) for kind in ("log", "snapshot") for number in (1, 3)]
    assert sorted(path.name for path in folder.glob("*-*")) == kept
    assert known(folder) == 6


@pytest.mark.parametrize("damage", [flips, cuts])
def test_a_damaged_snapshot_is_rebuilt_from_the_one_before(folder, damage):
    assert {known(folder) for _ in damage(folder / name("snapshot", 3))} == {6}
    with Directory(folder) as directory:
        assert directory.recover().number == 1
        snapshot(directory, 6)
    assert sorted(path.name[-9:] for path in folder.glob("snap*")) == [
        "000000001",
        "000000006",
        "3.damaged",
    ]


@pytest.mark.parametrize("damage", [flips, cuts])
def test_without_a_sound_snapshot_the_damage_is_named(folder, damage):
    (folder / name("snapshot", 1)).unlink()
    for _ in damage(folder / name("snapshot", 3)):
        with pytest.raises(StorageError, match=name("snapshot", 3) + ": is damaged"):
            read_state(folder)


def test_a_log_cut_anywhere_gives_the_records_before_and_takes_more(folder):
    counts = []
    for _ in cuts(folder / name("log", 3)):
        counts.append(known(folder))
        with Directory(folder) as directory:
            directory.recover()
            directory.append(RECORDS[counts[-1]])
        assert known(folder) == counts[-1] + 1
    assert (counts, set(counts)) == (sorted(counts), {3, 4, 5})


def test_zeros_after_the_last_record_are_an_unfinished_write(folder):
    with (folder / name("log", 3)).open("ab") as file:
        file.write(bytes(4096))
    assert known(folder) == 6


def test_any_flipped_bit_in_the_log_is_named_and_the_file_is_left_alone(folder):
    path = folder / name("log", 3)
    for _ in flips(path):
        before = path.read_bytes()
        with (
            Directory(folder) as directory,
            pytest.raises(StorageError, match=f"{path.name}: is damaged"),
        ):
            directory.recover()
        assert path.read_bytes() == before


def test_a_hole_in_the_log_is_never_read_over(folder):
    (folder / name("snapshot", 3)).unlink()
    for _ in cuts(folder / name("log", 1)):
        with pytest.raises(StorageError, match=name("log", 1) + ": ends at record"):
            read_state(folder)


def test_missing_and_misplaced_files_are_named(folder):
    shutil.copy(folder / name("log", 1), folder / name("log", 3))
    with pytest.raises(StorageError, match="holds another file than its name says"):
        read_state(folder)
    (folder / name("log", 3)).unlink()
    with pytest.raises(StorageError, match=name("log", 3) + ": is missing"):
        read_state(folder)
    (folder / name("log", 3)).touch()  # As the message advises.
    assert known(folder) == 3
    for path in folder.glob("snapshot-*"):
        path.unlink()
    with Directory(folder) as directory, pytest.raises(StorageError, match="holds no snapshot"):
        directory.recover()


def test_a_snapshot_of_text_that_no_log_holds_is_not_passed_over(folder):
    with Directory(folder) as directory:
        directory.recover()
        directory.start_log(7)
        assert known(folder) == 6  # As if the writer had died here.
        snapshot(directory, 7)
    (folder / name("snapshot", 7)).write_bytes(b"")
    with pytest.raises(StorageError, match="the log cannot rebuild it"):
        read_state(folder)


def test_a_later_format_is_named_and_not_taken_for_damage(folder, monkeypatch):
    with Directory(folder) as directory, monkeypatch.context() as patch:
        directory.recover()
        patch.setitem(files.FORMATS, b"SNAP", files.FORMATS[b"SNAP"] + 1)
        snapshot(directory, 6)
    with pytest.raises(StorageError, match="needs a later release"):
        read_state(folder)


def test_the_spool_gives_back_what_the_log_has_not_taken(folder):
    write_spool(folder, 4, texts := [("one", "a\n"), ("other", "b\n")], False)
    for piped, left in (4, texts), (5, texts[1:]), (9, []):
        (backlog := Backlog()).restore(read_spool(folder), piped, Producers({}, {}))
        assert [*backlog.texts] == left
    for _ in flips(folder / "spool"):
        with pytest.raises(StorageError, match="spool: is damaged"):
            read_spool(folder)


def test_a_clusters_spool_leaves_out_what_any_server_accepted(folder):
    texts = [("one", "a\n"), ("other", "b\n"), ("one", "c\n")]
    write_spool(folder, 0, texts, False, [("p", 7), ("p", 8), ("p", 9)])
    (backlog := Backlog()).restore(read_spool(folder), 0, Producers({"p": 6}, {"p": [8]}))
    assert [*backlog.texts] == texts[::2]


@pytest.mark.parametrize("hole", [slice(0, 512), slice(1024, 1536), slice(1536, None)])
def test_a_hole_of_zeros_is_an_unfinished_write_only_in_the_last_record(folder, hole):
    path = folder / name("log", 3)

    def write(*records):
        with Directory(folder) as directory:
            directory.recover()
            start = path.stat().st_size
            for record in records:
                directory.append(record)
        data = bytearray(path.read_bytes())
        zeroed = slice(max(hole.start, start), hole.stop or 2048)
        data[zeroed] = bytes(len(data[zeroed]))
        path.write_bytes(data)

    write(Record("a", "x" * 1700))
    assert known(folder) == 6
    write(Record("a", "x" * 3000), Record("a", "later"))
    with pytest.raises(StorageError, match="is damaged in the record"):
        read_state(folder)
