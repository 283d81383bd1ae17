"""ARPA files both ways, against their definition, and against KenLM where it is installed."""

import gzip
import math
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword import InputError, Model
from foreword.engine.cli import main
from tests.support import strict_json, zipf
from tests.wire import PROSE

# "b a </s>" has no suffix, as in a pruned model.
FILE = """
\\data\\
ngram 1=5
ngram 2=3
ngram 3=2

\\1-grams:
-1.0\t<unk>\t0
-99\t<s>\t-0.25
-0.5228787\t</s>
-0.39794\ta\t-0.5
-0.69897\tb\t-0.125

\\2-grams:
-0.2\t<s> a\t-0.0625
-0.3\ta b\t-0.75
-0.4\tb a

\\3-grams:
-0.05\t<s> a b
-0.07\tb a </s>

\\end\\
"""


def by_definition(text):
    """A function from a sentence to each word's log10 probability, n-gram length and novelty."""
    lines = [line.split("\t") for line in text.split("\n") if "\t" in line]
    logs = {tuple(line[1].split(" ")): float(line[0]) for line in lines}
    weights = {tuple(line[1].split(" ")): float(line[2]) for line in lines if line[2:]}

    def score(gram):
        if gram in logs:
            return logs[gram], len(gram)
        log, length = score(gram[1:])
        return log + weights.get(gram[:-1], 0), length

    def full_scores(sentence, bos=True, eos=True):
        words = [w if (w,) in logs else "<unk>" for w in sentence.split() + ["</s>"] * eos]
        grams = (("<s>",) * bos + tuple(words[: t + 1]) for t in range(len(words)))
        return [(*score(gram[-9:]), gram[-1] == "<unk>") for gram in grams]

    return full_scores


def agree(ours, theirs, sentences):
    for i, sentence in enumerate(sentences):
        a, b = (list(each(sentence, bos=i % 3 > 0, eos=i % 2 > 0)) for each in (ours, theirs))
        assert [each[1:] for each in a] == [each[1:] for each in b]
        assert [each[0] for each in a] == pytest.approx([each[0] for each in b], abs=1e-5)


def sentences(seed, length, words=60):
    names = {1: "\n", 5: "<unk>" if seed % 2 else "five"}
    text = " ".join(names.get(word, f"w{word}") for word in zipf(seed, length, words).tolist())
    return [" ".join(line.split()) for line in text.replace("w2 ", "w2\n").split("\n")]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.arpa").write_text(FILE)
    return tmp_path / "m.arpa"


def test_a_file_is_scored_by_its_definition(path):
    model = Model(path)
    assert model.score("a b") == pytest.approx(-0.2 - 0.05 - 0.75 - 0.125 - 0.5228787)
    assert (model.order, "a" in model, "c" in model) == (3, True, False)
    agree(model.full_scores, by_definition(FILE), ["a b a", "b a", "", "c a b <unk> b a"] * 6)
    for context in "", "a", "b a", "c":
        whole = model.distribution(context)
        last = [[*model.full_scores(f"{context} {w}", eos=False)][-1][0] for w in whole]
        assert [math.log10(each) for each in whole.values()] == pytest.approx(last)


@settings(max_examples=12)
@given(seed=st.integers(0, 99), order=st.integers(1, 6), memory=st.sampled_from([None, "1MB"]))
def test_an_exported_table_scores_the_same_everywhere(tmp_path_factory, seed, order, memory):
    model, path = (
        Model(experts=["kn"], order=order, memory=memory, spelling=False),
        tmp_path_factory.mktemp("a"),
    )
    model.learn(sentences(seed, 20_000 if memory else 1500, 3000 if memory else 60))
    model.export_arpa(path := path / "m.arpa")
    test, loaded = sentences(seed + 1, 150, 80), Model(path)
    agree(model.full_scores, by_definition(path.read_text()), test)
    agree(model.full_scores, loaded.full_scores, test)
    assert sum(loaded.distribution(test[0]).values()) == pytest.approx(1, abs=0.01)
    if find_spec("kenlm"):
        import kenlm

        agree(model.full_scores, kenlm.Model(str(path)).full_scores, test)


def test_raw_text_is_exported_with_its_spaces_shown(tmp_path):
    model = Model(experts=["kn"], order=3, pretokenized=False)
    model.learn("one, two\tthree\none two, one,▁\n" * 3)
    model.export_arpa(tmp_path / "m.arpa.gz")
    loaded = Model(tmp_path / "m.arpa.gz")
    assert b"\tone ,\xe2\x96\x81 two\n" in gzip.decompress((tmp_path / "m.arpa.gz").read_bytes())
    assert loaded.score("one ,▁ two <U+0009> three") == pytest.approx(
        model.score("one, two\tthree")
    )
    assert sum(loaded.distribution().values()) == pytest.approx(1)


def test_words_that_look_like_markers_get_other_names(tmp_path):
    model = Model(experts=["kn"])
    model.learn("<s> a </s> <s>_")
    model.export_arpa(tmp_path / "m.arpa")
    assert {*Model(tmp_path / "m.arpa").distribution()} == {
        *("<unk>", "</s>", "a"),
        *("<s>__", "</s>_", "<s>_"),
    }


def test_a_file_as_people_save_it(path):
    expected = Model(path).score("a c b")
    for text in "\ufeff" + FILE.replace("\n", "\r\n").rstrip(), FILE.replace("\t", "  "):
        path.write_bytes(text.replace("<unk>", "<UNK>").encode())
        assert Model(path).score("a c b") == expected
    path.write_text(FILE.replace("-1.0\t<unk>\t0\n", "").replace("1=5", "1=4"))
    assert Model(path).score("c", bos=False, eos=False) == pytest.approx(-100)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("\\end\\", "", "is cut short"),
        ("\\data\\", "text\n" * 200, "not an ARPA file"),
        ("ngram 1=5", "ngram 2=5", "line 3: expected 'ngram N=COUNT'"),
        ("2=3", "2=4", "there are 3 2-grams, not 4"),
        ("\\2-grams:", "\\3-grams:", r"line 14: expected \\2-grams:"),
        ("-0.4\tb a", "-0.4\tb", "line 17: expected a number, 2 words"),
        ("-0.4\tb a", "x\tb a", "line 17: .* not a number"),
        ("-0.4\tb a", "nan\tb a", "line 17: .* out of range"),
        ("-0.4\tb a", "0.4\tb a", "line 17: .* out of range"),
        ("-0.4\tb a", "-0.4\tb c", "line 17: a word is not among the 1-grams"),
        ("-0.4\tb a", "-0.4\ta b", "2-grams above is listed twice"),
        ("-0.4\tb a", "-0.4\tb b", "3-grams above has a context that is not listed"),
        ("\n\\data", "mmap lm http", "KenLM's binary format"),
        ("\\end\\", "x" * 300_000, "bytes long"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_named(path, right, wrong, cause):
    path.write_text(FILE.replace(right, wrong))
    with pytest.raises(InputError, match=rf"m\.arpa: .*{cause}"):
        Model(path)


def test_a_file_joins_the_mixture_is_stored_and_never_changes(tmp_path, monkeypatch, capfd):
    def replay(command):
        assert main(["replay", "--json", *command.split()]) == 0
        return strict_json(capfd.readouterr().out)

    monkeypatch.chdir(tmp_path)
    for name, seed in ("old", 0), ("new", 2):
        (tmp_path / name).write_text("\n".join(sentences(seed, 3000, 60 + 4000 * seed)) + "\n")
    replay("--pretokenized --experts kn --save counts old")
    assert main(["export", "counts", "--arpa", "m.arpa"]) == 0
    alone = replay("--arpa m.arpa --experts arpa --frozen old")["perplexity"]
    assert alone == pytest.approx(replay("--load counts --frozen old")["perplexity"], rel=1e-5)

    mixed = replay("--arpa m.arpa --experts kn,cache --memory 1MB --save mixed --train new new")
    assert list(mixed["experts"]) == ["kn", "cache", "arpa"]
    (tmp_path / "m.arpa").write_text(FILE)
    later = replay("--load mixed --frozen old")["experts"]["arpa"]["perplexity"]
    assert later == pytest.approx(alone, rel=1e-9)
    assert sum(Model("mixed").distribution("w3").values()) == pytest.approx(1, abs=1e-5)
    for command, cause in [
        ("replay --load mixed --arpa m.arpa old", "made with another --arpa"),
        ("replay --experts arpa old", "needs --arpa FILE"),
        ("replay --arpa m.arpa --scores m.arpa old", "refusing to overwrite"),
        ("export counts", "say what to write"),
    ]:
        assert main(command.split()) == 1
        assert cause in capfd.readouterr().err


@pytest.mark.parametrize(
    "changes",
    [
        {"1=5": "1=7", "-1.0\t<unk>": "-99\t</s>\t-1\n-0.69897\tb\t-0.125\n-1.0\t<unk>"},
        {"<s>": "<S>", "</s>": "</S>"},
        {"3=2": "3=2\nngram 4=0"},
        {"1=5": "1=6", "-1.0\t<unk>": "-inf\tx\fy\v\n-1.0\t<unk>"},
        {"\\data\\": "# a remark\n" * 200 + "\\data\\", "\\end\\": "\\end\\\nmore"},
    ],
)
def test_other_programs_quirks_change_no_score(path, changes):
    expected, text = Model(path).score("a c b a"), FILE
    for old, new in changes.items():
        text = text.replace(old, new)
    path.write_bytes(gzip.compress(text.encode()))
    assert Model(path).score("a c b a") == expected


def test_a_probability_that_was_rounded_above_one_is_one(path):
    path.write_text(FILE.replace("-0.2\t<s> a", "2e-6\t<s> a"))
    assert Model(path).score("a", eos=False) == 0


def test_other_formats_and_encodings_get_advice(path):
    path.write_text("iARPA\n" + FILE)
    with pytest.raises(InputError, match="compile-lm"):
        Model(path)
    path.write_text(FILE, "utf-16")
    with pytest.raises(InputError, match="is in UTF-16"):
        Model(path)
    assert "a" in Model(path, encoding="utf-16")


def test_a_file_charges_for_spelling_only_if_asked_and_learns_it_from_its_words(tmp_path, capfd):
    (source := Model(experts=["kn"])).learn(PROSE)
    source.export_arpa(path := tmp_path / "m.arpa")
    plain, spelling = Model(path), Model(path, spelling=True)
    assert plain.score("assigning") == plain.score("gnngsisia")
    assert spelling.score("assigning") > spelling.score("gnngsisia") + 5
    (text := tmp_path / "t").write_text("the assigning\n")
    for model, flags in (plain, []), (spelling, ["--spelling"]):
        command = ["replay", "--json", "--arpa", path, "--experts", "arpa", "--frozen", text]
        assert main([*map(str, command), *flags]) == 0
        found = strict_json(capfd.readouterr().out)["perplexity"]
        assert found == pytest.approx(model.perplexity("the assigning"))
