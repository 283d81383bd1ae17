"""`perplexity --output` and `count`, in processes here and on Ray."""

import gzip
import json
import math
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword import Model
from foreword.engine.cli import main
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, snapshot_of
from foreword.engine.corpora import filtering
from foreword.engine.corpora.counting import count_shards
from foreword.engine.corpora.shards import Place, find_shards
from foreword.engine.storage.directory import read_state
from tests.support import gone, wait_until
from tests.wire import PROSE, run

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray, which brings pyarrow")
TEXTS = [*dict.fromkeys(each.strip() for each in PROSE.splitlines() if each.strip())][:90]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (model := Model(experts=["kn"])).learn(TEXTS[::2])
    model.save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def shards(tmp_path):
    lines = [json.dumps({"id": n, "text": text}).encode() + b"\n" for n, text in enumerate(TEXTS)]
    (folder := tmp_path / "shards" / "deep").mkdir(parents=True)
    (folder.parent / "a.jsonl").write_bytes(b"".join(lines[:30]))
    (folder.parent / "b.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[30:60])))
    (folder / "c.jsonl").write_bytes(b"".join(lines[60:]))
    (folder / "empty.jsonl").touch()
    (folder / "_SUCCESS").touch()
    return folder.parent


@pytest.fixture
def sift(model, shards, tmp_path, capsys):
    def sift(*flags, status=0):
        args = "perplexity", model, shards, "--field", "text", "--output", tmp_path / "out", *flags
        assert main([*map(str, args), "--jobs", "1"]) == status
        return capsys.readouterr().err if status else kept(tmp_path / "out")

    return sift


def kept(folder):
    data = (folder / "a.jsonl").read_bytes() + gzip.decompress((folder / "b.jsonl.gz").read_bytes())
    return [*map(json.loads, (data + (folder / "deep/c.jsonl").read_bytes()).splitlines())]


def test_shards_get_what_standard_output_would(model, shards, sift):
    files = [shards / each for each in ("a.jsonl", "b.jsonl.gz", "deep/c.jsonl")]
    limits = "--min-tokens", 5, "--max-tokens", 14, "--max-unknown", "20%"
    expected = [
        each for each in sift() if 5 <= each["token_count"] <= 14 and each["unknown_rate"] <= 0.2
    ]
    piped = run("perplexity", model, *files, "--field", "text", *limits).stdout
    assert sift(*limits) == [*map(json.loads, piped.splitlines())] == expected
    assert 10 < len(expected) < 60


@pytest.mark.parametrize("share", [0.01, 0.3, 1])
def test_the_best_share_is_of_all_shards_within_the_other_limits(sift, share):
    eligible = sorted(sift("--min-tokens", 8), key=lambda each: each["perplexity"])
    best = eligible[: math.ceil(share * len(eligible))]
    assert sift("--min-tokens", 8, "--keep-best", share) == sorted(best, key=lambda e: e["id"])


def test_it_goes_on_where_it_stopped_and_scores_only_what_has_changed(sift, shards, monkeypatch):
    whole, read = (shards / "deep/c.jsonl").read_bytes(), []
    real = filtering._read
    monkeypatch.setattr(filtering, "_read", lambda *a: read.append(a[2].source[-7:]) or real(*a))
    (shards / "deep/c.jsonl").write_bytes(b"[\n")
    assert "c.jsonl: is one JSON array" in sift(status=1)
    (shards / "deep/c.jsonl").write_bytes(whole)
    read.clear()
    assert len(sift()) == len(TEXTS)
    assert read == ["c.jsonl", "y.jsonl"]
    (shards.parent / "out/a.jsonl").write_text("cut short")
    monkeypatch.setattr(Model, "_records", lambda _, lines, n: real_probe(lines, n))
    assert len(sift()) == len(TEXTS)
    assert read[2:] == ["a.jsonl"]


def real_probe(lines, sentences):
    assert lines == b"\x01\n", "only the probe that loads the kernels may be scored"
    return filtering.RecordFigures(np.ones(1), *np.ones((3, 1), np.int32))


def test_bad_records_are_named_again_and_no_other_file_is_touched(sift, shards, model):
    with (shards / "a.jsonl").open("a") as file:
        file.write("{broken\n")
    for _ in "at first", "when nothing is left to do":
        assert "a.jsonl: line 31: is not JSON" in sift(status=1)
    assert len(sift("--skip-bad")) == len(TEXTS)
    (shards / "a.jsonl").unlink()
    assert "a.jsonl: is the output of none" in sift(status=1)
    for output, problem in (shards / "in", b"apart"), (model, b"has other files"):
        assert problem in run("perplexity", model, shards, "--output", output).stderr
    assert b"needs --output" in run("perplexity", model, shards, "--ray").stderr


@needs_ray
def test_ray_filters_json_lines_and_parquet_alike(model, shards, sift, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    expected = sift("--keep-best", 0.5)
    table = {"id": [*range(len(TEXTS) + 1)], "text": [*TEXTS, None], "perplexity": [0] * 91}
    pq.write_table(pa.table(table), shards / "d.parquet")
    flags = "--field", "text", "--keep-best", 0.5, "--skip-bad", "--output", tmp_path / "ray"
    done = run("perplexity", "--ray", model, shards, *flags, timeout=300)
    assert (done.returncode, done.stdout[:23]) == (0, b"kept 90 of 180 records,")
    assert b"d.parquet: line 91: has no string" in done.stderr
    assert all(each.startswith(b"foreword: ") for each in done.stderr.splitlines())
    assert kept(tmp_path / "ray") == expected
    rows = pq.read_table(tmp_path / "ray/d.parquet").to_pylist()
    assert [(e["id"], e["text"], round(e["foreword_perplexity"], 4)) for e in rows] == [
        (each["id"], each["text"], each["perplexity"]) for each in expected
    ]


def test_linked_folders_are_read_once(sift, shards, tmp_path):
    expected = sift()
    (shards / "deep").rename(tmp_path / "elsewhere")
    (shards / "deep").symlink_to(tmp_path / "elsewhere")
    (shards / "deep" / "loop").symlink_to(shards)
    assert [name for _, name in find_shards([str(shards)], True)] == [
        *("a.jsonl", "b.jsonl.gz", "deep/c.jsonl", "deep/empty.jsonl")
    ]
    assert sift() == expected


@needs_ray
def test_parquet_may_have_any_columns_and_a_bad_file_is_named(sift, shards, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    views, file = pa.array(TEXTS, pa.string_view()), shards / "d.parquet"
    pq.write_table(pa.table({"text": views, "copy": views}), file)
    expected = [each["text"] for each in sift("--max-tokens", 9)]
    assert pq.read_table(tmp_path / "out/d.parquet")["copy"].to_pylist() == expected
    file.write_bytes((data := file.read_bytes())[:4] + bytes(200) + data[204:])
    assert f"{file}: cannot be read as Parquet" in sift(status=1)
    pq.write_table(pa.table([TEXTS, TEXTS], names=["text", "text"]), file)
    assert "has several columns named 'text'" in sift(status=1)
    pq.write_table(pa.table({"text": [TEXTS]}), file)
    assert "has no column of text 'text'" in sift(status=1)


def test_count_wants_a_field_of_json_and_clears_a_killed_runs_parts(shards, tmp_path, capsys):
    (left := tmp_path / "state" / "parts-x.unfinished").mkdir(parents=True)
    command = ["count", str(shards), "--save", str(left.parent), "--jobs", "1"]
    assert (main(command), "--field" in capsys.readouterr().err) == (1, True)
    assert (main([*command, "--field", "text"]), left.exists()) == (0, False)


def test_workers_end_with_their_parent():
    work = "lambda _: (print(os.getpid(), flush=True), time.sleep(600))"
    code = f"import os, time, foreword.engine.corpora.forked as f; [*f.in_order({work}, [1, 2], 2)]"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: all(map(gone, children)))


def same_counts(tree, other):
    for key in "rows", "spectrum":
        assert np.array_equal(tree["experts"]["kn"][key], other["experts"]["kn"][key])
    assert tree["vocabulary"]["words"] == other["vocabulary"]["words"]
    assert [tree["totals"][k] - other["totals"][k] for k in ("tokens", "bytes")] == [0, 0]


lines = st.lists(st.sampled_from(["a", "b", "c,", "d"]), max_size=8).map(" ".join)


@settings(max_examples=60)
@given(st.lists(st.lists(lines, max_size=6), max_size=5), st.integers(1, 6), st.booleans())
def test_a_table_from_shards_equals_one_pass(tmp_path_factory, parts, order, split):
    texts = ["".join(f"{line}\n" for line in part) for part in [*parts, ["a"]]]
    (folder := tmp_path_factory.mktemp("shards") / "in").mkdir()
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    merged = count_shards(
        [str(folder)], folder.parent / "s", (order, split, None, "utf-8"), Place(1)
    )
    whole = learner_from(Settings(("kn",), order, pretokenized=split), None)
    whole.run(whole.read(whole.stream("default"), "".join(texts)))
    same_counts(snapshot_of(merged), snapshot_of(whole))
    after = [each.stream("default").predict(None).result().probs for each in (merged, whole)]
    assert np.array_equal(*after)


@pytest.mark.parametrize("place", ["--jobs=2", pytest.param("--ray", marks=needs_ray)])
def test_count_equals_replay(shards, tmp_path, place):
    files = [shards / each for each in ("a.jsonl", "b.jsonl.gz", "deep/c.jsonl")]
    done = run("count", shards, "--field", "text", "--save", tmp_path / "a", place, timeout=300)
    assert (done.returncode, done.stderr) == (0, b"")
    run("replay", *files, "--field", "text", "--experts", "kn", "--save", tmp_path / "b")
    same_counts(*(read_state(tmp_path / each).tree for each in "ab"))
    assert [each.name[:3] for each in sorted((tmp_path / "a").iterdir())] == ["loc", "log", "sna"]
