"""`foreword perplexity`, on records as they really come."""

import gzip
import json
from pathlib import Path

import pytest

from foreword import Model
from foreword.engine.cli import main
from foreword.engine.text import byte_lines
from tests.engine.experts.test_arpa import FILE
from tests.support import strict_json
from tests.wire import run, start

LINES = ["a b", "", "b\ta  c é", "a b a b a"]
TEXT = "".join(each + "\n" for each in LINES).encode()


@pytest.fixture
def score(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("m").write_text(FILE)

    def score(data, *flags, model="m", status=0):
        Path("in").write_bytes(data)
        assert main(["perplexity", model, "in", "--jobs", "1", *flags]) == status
        out, score.notices = capfd.readouterr()
        return out.split("\n")[:-1]

    return score


def test_each_line_comes_back_after_its_figures(score):
    rows = [each.split("\t", 3) for each in score(TEXT)]
    assert [each[1:] for each in rows] == [
        [tokens, unknown, line]
        for tokens, unknown, line in zip(
            "3156", ["0.0000"] * 2 + ["0.5000", "0.0000"], LINES, strict=True
        )
    ]
    assert [each[0] for each in rows] == [f"{Model('m').perplexity(each):.4f}" for each in LINES]
    objects = [[*strict_json(each).values()] for each in score(TEXT, "--json")]
    assert objects == [[text, float(p), int(n), float(u)] for p, n, u, text in rows]
    assert [each.split("\t")[3] for each in score(TEXT, "--min", "3.4", "--max", "3.6")] == ["a b"]


def test_a_huge_perplexity_is_written_with_an_exponent(score):
    Path("m").write_text(FILE.replace("-1.0\t<unk>", "-100\t<unk>"))
    (row,) = score(b"x y z\n")
    assert float(row.split("\t")[0]) == pytest.approx(Model("m").perplexity("x y z"), rel=1e-4)


@pytest.mark.parametrize("block", [5, 1 << 17])
def test_a_file_as_it_is_really_saved_gives_the_clean_result(score, monkeypatch, block):
    clean = score(TEXT)
    monkeypatch.setattr(byte_lines, "BLOCK", block)
    for data in gzip.compress(TEXT), b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"), TEXT[:-1]:
        assert score(data) == clean
    assert score(b"") == []
    assert score(TEXT.decode().encode("utf-16"), status=1) == []
    assert "is in UTF-16" in score.notices


def test_bad_records_are_named_and_the_rest_keep_their_bytes(score, monkeypatch):
    monkeypatch.setattr(byte_lines, "BLOCK", 64)
    monkeypatch.setattr(byte_lines, "LONGEST", 100)
    good = b'{"n": 1.10,"text":"a b\\n\\nb a c"}'
    bad = b"{", b"[1]", b'{"text": 7}', b'{"text": "\xff"}', b'{"text": "\\ud800"}', b"x" * 300
    first, last = score(b"\n".join([good, *bad, b"", good]), "--field", "text")
    assert first == last
    assert first.startswith(good[:-1].decode())
    log = Model("m").score_batch(["a b", "b a c"]).sum()
    assert [*strict_json(first).values()][2:] == [round(10 ** (-log / 7), 4), 7, 0.2]
    assert [each.split(": ")[2] for each in score.notices.splitlines()[:-1]] == [
        f"line {number}" for number in range(2, 8)
    ]
    assert len(score(b"a\n\xff\nb\n")) == 2
    assert "line 2: is not UTF-8" in score.notices


def test_a_record_scored_twice_has_each_key_once(score):
    (once,) = score(b'{"text": "a b"}', "--field", "text")
    assert score(once.encode(), "--field", "text") == [once]
    assert "--prefix" in score.notices
    (twice,) = score(once.encode(), "--field", "text", "--prefix", "new_")
    assert len(strict_json(twice)) == 7


def test_a_mixtures_score_depends_on_no_other_record_or_process(score):
    (model := Model(experts=["kn", "cache"])).learn(LINES * 3)
    model.save("state")
    records = [json.dumps({"n": n, "pad": "x" * 2000, "text": LINES[n % 4]}) for n in range(200)]
    done = run(
        "perplexity", "state", "--field", "text", "--jobs", 2, input="\n".join(records).encode()
    )
    found = [*map(strict_json, done.stdout.splitlines())]
    assert [each["n"] for each in found] == [*range(200)]
    expected = [model.perplexity(each) for each in LINES] * 50
    assert [each["perplexity"] for each in found] == pytest.approx(expected, rel=1e-4)


def test_a_line_from_a_pipe_is_answered_at_once(score, stack):
    live = start(stack, "perplexity", "m", "--jobs", 2)
    live.stdin.write(b"a b a b a b\n")
    assert live.stdout.readline().endswith(b"\ta b a b a b\n")
    live.stdin.close()
    assert live.wait(60) == 0
