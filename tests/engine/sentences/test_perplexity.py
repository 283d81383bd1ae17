"""`foreword perplexity`, on records as they really come."""

import gzip
import json
import random
from pathlib import Path

import pytest
from xopen import xopen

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
    first, last = score(b"\n".join([good, *bad, b"", good]), "--field", "text", status=1)
    assert first == last
    assert first.startswith(good[:-1].decode())
    log = Model("m").score_batch(["a b", "b a c"]).sum()
    assert [*strict_json(first).values()][2:] == [round(10 ** (-log / 7), 4), 7, 0.2]
    assert [each.split(": ")[2] for each in score.notices.splitlines()[:-1]] == [
        f"line {number}" for number in range(2, 8)
    ]
    assert score.notices.endswith("left out: 6 of 8; --skip-bad accepts that\n")
    assert len(score(b"a\n\xff\nb\n", "--skip-bad")) == 2
    assert "line 2: is not UTF-8" in score.notices


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (b'{"text": "a"}\n', "--field txet --skip-bad", "no string in a field 'txet', but in text"),
        (b'{"text": "a"}\n' * 50_000, "--field txet", "line 1: has no string"),
        (b'[{"text": "a"}]', "--field text", "is one JSON array"),
        (b'[\n  {\n "text": "a"}]', "", "is one JSON array"),
        (b'{"text": "a"}\n', "", "give its text's key as --field"),
    ],
    ids=range(5),
)
def test_a_file_that_is_misread_as_a_whole_fails_and_says_why(score, data, flags, cause):
    assert score(data, *flags.split(), status=1) == []
    assert (cause in score.notices, len(score.notices) < 300) == (True, True)
    assert score(data[:14], "--plain")


def test_a_records_own_fields_are_kept(score):
    line = '{"text": "a b", "token_count": "theirs"}'
    for _ in range(2):
        (line,) = score(line.encode(), "--field", "text")
    found = strict_json(line)
    assert (found["token_count"], found["foreword_token_count"], len(found)) == ("theirs", 3, 8)
    assert "'perplexity' keep it, and gain 'foreword_perplexity'" in score.notices
    assert "new_perplexity" in score(line.encode(), "--field", "text", "--prefix", "new_")[0]


def test_a_zstd_shard_is_read(score):
    with xopen("shard.zst", "wb", threads=0) as shard:
        shard.write(TEXT)
    assert score(Path("shard.zst").read_bytes()) == score(TEXT)


GOOD = "we don't read the plan today for the team"


@pytest.fixture(
    scope="module",
    params=["--experts kn", "--experts kn --pretokenized --no-spelling", "--vocab words", ""],
)
def learnt(request, tmp_path_factory):
    """A state that has read sentences which each end in a rare word, as real ones often do."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("learnt")
    parts = [
        ["we", "they", "you", "the team", "my boss", "our client"],
        ["will", "can", "should", "don't", "must"],
        ["send", "read", "buy", "check", "sign", "print", "review"],
        ["the report", "a ticket", "the contract", '"notes"', "the plan"],
        ["now", "today", "tomorrow", "on Friday", "next week"],
    ]
    ends = ["".join(rng.choices("abdeiklmnorstu", k=6)) for _ in range(900)] + ["the team"] * 100
    lines = [" ".join([*map(rng.choice, parts), "for", end]) for end in rng.sample(ends, 1000)]
    (folder / "good").write_text("\n".join(lines))
    (folder / "words").write_text(" ".join([*(word for each in parts for word in each), "for"]))
    assert not run(
        "replay", "good", "--save", "state", *request.param.split(), cwd=folder
    ).returncode
    return Model(folder / "state")


@pytest.mark.parametrize(
    "junk",
    [
        "asdkj qwpoe zxmcn lkjqw poiuy mnbvc",
        "今天天气很好我们去公园散步",
        "buy now " * 30,
        " ".join(random.Random(0).choices(["buy", "now", "sign", "today"], k=80)),
        "",
        " \u200b\u00a0",
    ],
    ids=lambda text: text[:12],
)
def test_junk_ranks_below_good_text(learnt, junk):
    assert learnt.perplexity(junk) > 3 * learnt.perplexity(GOOD)


def test_repeating_good_text_hides_no_junk(learnt):
    junk = "xqzv jkwpf zzrtq vbnmq "
    # The line end counts in both, and nets expect it differently after a long text.
    assert learnt.perplexity(junk + f"{GOOD} " * 50) > 0.9 * learnt.perplexity(
        junk + f"{GOOD} " * 2
    )


def test_typographic_variants_score_as_the_plain_text(learnt):
    fancy = "we don’t sign “notes”\u00a0to\u00adday ｆｏｒ the team"
    assert learnt.perplexity(fancy) == learnt.perplexity(
        'we don\'t sign "notes" today for the team'
    )


def test_a_model_of_curly_text_folds_the_other_way():
    (model := Model(experts=["kn"])).learn(["“l’eau” et l’air，oui"] * 3 + ["l'eau"])
    assert (
        model.perplexity("\"l'eau\" et l'air，oui") == model.perplexity("“l’eau” et l’air，oui") < 3
    )


def test_no_limit_keeps_an_empty_record(score):
    assert [each.split("\t")[3] for each in score(b"a b\n\n \n", "--max", "1e9")] == ["a b"]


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
