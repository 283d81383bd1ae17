"""`replay --bytes`, `--tokenizer` and `--field`."""

import gzip
import json
import lzma
import math
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from foreword import Model
from foreword.engine.evaluation.inputs import HubTokenizer
from tests.support import CORPORA, needs_corpora, pieces
from tests.wire import PROSE, replayed, run, run_json

COUNTS = "--experts", "kn,counts,cache"


def bits_of(tokens, size):
    return -Model(vocab_size=size, experts=COUNTS[1]).stream().read(tokens).sum() / math.log(2)


def trained(path, size=400, lossy=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.normalizer = normalizers.Lowercase() if lossy else None
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([PROSE], trainer)
    tokenizer.enable_truncation(8)
    tokenizer.save(str(path))
    tokenizer.no_truncation()
    return tokenizer


@pytest.mark.parametrize(
    "data",
    [b"\xef\xbb\xbfa\r\nb\0\xff", b"\xff\xfea\0", gzip.compress(b"text", mtime=0), b"\n"],
    ids=["as it is", "UTF-16", "packed", "one"],
)
def test_bytes_are_read_exactly(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    (tmp_path / "file.xz").write_bytes(lzma.compress(data))
    for name in "file", "file.xz", "-":
        found = run_json("replay", name, "--bytes", *COUNTS, cwd=tmp_path, input=data)
        assert found["tokens"] == found["bytes"] == len(data)
        assert found["bits_per_byte"] == pytest.approx(bits_of(data, 256) / len(data))


def test_random_bytes_cannot_be_compressed():
    data = random.Random(0).randbytes(30_000)
    assert 8 < run_json("replay", "-", "--bytes", input=data)["bits_per_byte"] < 8.1


def test_a_tokenizers_ids_give_bits_for_each_byte_of_the_text(tmp_path):
    tokenizer, text = trained(tmp_path / "tokenizer.json"), PROSE * 30
    ids, saved = tokenizer.encode(text).ids, ("\ufeff" + text.replace("\n", "\r\n")).encode()
    found = run_json("replay", "-", "--tokenizer", tmp_path, *COUNTS, input=saved)
    assert (found["tokens"], found["bytes"]) == (len(ids), len(text.encode()))
    assert found["bits_per_byte"] == pytest.approx(bits_of(ids, 400) / len(text.encode()))


@pytest.mark.parametrize("text", [PROSE * 50, "中文" * 150_000], ids=["prose", "no spaces"])
def test_the_ids_do_not_depend_on_how_the_text_arrives(tmp_path, text):
    trained(tmp_path / "tokenizer.json")
    tokenizer, places = HubTokenizer(str(tmp_path)), range(0, len(text), 7001)
    whole, cut = (
        [b.words.tolist() for b in tokenizer.read(each)] for each in ([text], pieces(text, places))
    )
    assert (whole, len(whole) > 2, tokenizer.lossless) == (cut, True, True)


def test_a_tokenizer_that_loses_text_gives_no_bits_per_byte(tmp_path):
    trained(tmp_path / "lossy.json", lossy=True)
    flags = "replay", "-", "--tokenizer", tmp_path / "lossy.json", *COUNTS
    done = run(*flags, "--json", input=b"Capital\n")
    assert (json.loads(done.stdout)["bits_per_byte"], b"changes or drops" in done.stderr) == (
        None,
        True,
    )
    assert run(*flags, input=b"Capital\n").stdout.split()[8] == b"-"


def test_a_state_goes_on_only_with_its_own_tokenizer(tmp_path):
    for name, lossy in ("own", False), ("other", True):
        trained(tmp_path / name, lossy=lossy)
    flags = "--tokenizer", tmp_path / "own", *COUNTS
    first = replayed(tmp_path, PROSE, *flags, "--save", tmp_path / "s")
    then = replayed(tmp_path, PROSE, *flags, "--load", tmp_path / "s")
    assert sum(each["logprob"] for each in then) > sum(each["logprob"] for each in first) / 2
    for flags, cause in (["--tokenizer", "other"], b"another --tokenizer"), ([], b"not text"):
        done = run("replay", "-", "--load", "s", *flags, cwd=tmp_path, input=b"text\n")
        assert (done.returncode, cause in done.stderr) == (1, True)


@pytest.mark.parametrize("alphabet", [[], ["--bytes"], ["--tokenizer", "tokenizer.json"]])
def test_a_field_is_read_as_a_file_of_its_texts_would_be(tmp_path, alphabet):
    trained(tmp_path / "tokenizer.json")
    texts = ["one\ntwo", "naïve \u2028 中文\n", "", "last"]
    lines = "\ufeff" + "\r\n\r\n".join(
        json.dumps({"t": each}, ensure_ascii=False) for each in texts
    )
    plain, flags = "one\ntwo\nnaïve \u2028 中文\n\nlast\n", ["replay", "-", *alphabet, *COUNTS]
    found = run_json(*flags, "--field", "t", input=lines.encode(), cwd=tmp_path)
    expected = run_json(*flags, input=plain.encode(), cwd=tmp_path)
    assert found["bytes"] == len(plain.encode())
    assert found["bits_per_byte"] == pytest.approx(expected["bits_per_byte"])


@pytest.mark.parametrize(
    ("flags", "data", "cause"),
    [
        ("--field t", b'{"t": "a"}\n{"u": "b"}', "line 2: is not a JSON object"),
        ("--field t", b'{"t": 1}', "line 1"),
        ("--field t", b'{"t": "\\ud800"}', "line 1"),
        ("--field t", b"[" * 100_000, "line 1"),
        ("--field t --vocab-size 5", b'{"t": ["a"]}', "with a list of ids"),
        ("--field t --vocab-size 5", b'{"t": [5]}', "the id 5 is outside"),
        ("--field t", b" \n", "no tokens to score"),
        ("--bytes", b"", "it is empty"),
        ("--bytes --pretokenized", b"a", "needs a model of words"),
        ("--bytes --mask a", b"a", "needs a model of words"),
        ("--tokenizer .", b"a", "--tokenizer .: cannot be loaded"),
    ],
    ids=range(11),
)
def test_bad_input_is_named(tmp_path, flags, data, cause):
    done = run("replay", "-", *COUNTS, *flags.split(), input=data, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr.decode(), done.stdout) == (1, True, b"")


@needs_corpora
def test_counts_of_bytes_take_fewer_bits_than_ppmd_at_its_best_order():
    found = run_json("replay", CORPORA / "books" / "alice29.txt.xz", "--bytes", *COUNTS)
    assert found["bits_per_byte"] < 2.032


def test_a_field_may_be_a_long_document_or_a_list_of_ids():
    long = json.dumps({"t": "word " * 60_000, "ids": [3, 1, 4] * 30_000}) + '\n{"t": "", "ids": []}'
    flags = "replay", "-", *COUNTS, "--field"
    assert run_json(*flags, "t", input=long.encode())["bytes"] == 300_002
    found = run_json(*flags, "ids", "--vocab-size", 5, input=long.encode())
    assert (found["tokens"], found["bits_per_byte"]) == (90_000, None)
