import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from foreword.engine.core.tagger import WHOLE, Tagger
from foreword.engine.text.reader import Source
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.protocol import trees
from foreword.protocol.errors import InputError
from foreword.protocol.tags import NAMES, NUMBERS
from tests.support import CORPORA, cuts, learn_one, needs_corpora, pieces, tiny_expert, zipf

TSV = "I\tPRP\ncan\tMD\n#\t#\n\nthe\tDT\ncan\tNN\n\nthat\tDT\ncat\tNN\n\nthat\tIN\nI\tPRP\n"
CONLLU = "".join(
    [
        "# text = I\tcan\n1-2\tIcan" + "\t_" * 8 + "\n",
        *(
            "1\t{}\t_\tX\t{}\t_\t0\troot\t_\t_\n".format(*line.split()) if line else "\n"
            for line in TSV.splitlines()
        ),
    ]
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text):
        (path := tmp_path_factory.mktemp("tags") / "t").write_bytes(text.encode())
        return list(read_tagged(Source(str(path))))

    return read


@pytest.fixture(scope="module")
def tagger(read):
    return Tagger.from_text(read((TSV + "\n") * 9))


def tags(tagger, text, given=()):
    numbers = tagger.tag(0, text.split(), given, peek=True)
    return " ".join(NAMES[each] for each in numbers)


@pytest.mark.parametrize(
    "text",
    [CONLLU, TSV.replace("\t", " "), "\ufeff\n" + TSV.replace("\n", "\r\n").rstrip(), TSV + "\n\n"],
    ids=["CoNLL-U", "spaces", "Windows", "blank lines"],
)
def test_each_form_of_a_file_is_the_same_text(read, text):
    assert read(text) == read(TSV)
    assert read(text)[0].words[:5] == ["I", "can", "#", "\n", "the"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\tDT\ncat\tNOUN\n", "line 2: 'NOUN' is not a Penn Treebank tag"),
        ("the cat sat\n", "line 1: expected a word and its tag"),
        ("cat\t\n", "line 1: '' is not"),
        ("# old Mac\ra\tDT\r", "line 1: it has a CR on its own"),
        ("# only a comment\n", "no tagged words"),
    ],
)
def test_a_bad_file_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_tag_follows_from_the_words_before_it_and_from_given_tags(tagger):
    assert (tags(tagger, "I can"), tags(tagger, "the can")) == ("PRP MD", "DT NN")
    assert tags(tagger, "the can", ["UH", ""]).startswith("UH ")


def test_only_the_whole_sentence_tagger_looks_ahead(read, tagger):
    def first_tags(tagger):
        return {tags(tagger, text).split()[0] for text in ("that cat", "that I")}

    assert len(first_tags(tagger)) == 1
    assert first_tags(Tagger.from_text(read((TSV + "\n") * 9), WHOLE)) == {"DT", "IN"}


@given(st.lists(st.sampled_from(["I", "can", "that", "the", "\n", "é😀", " "])), cuts)
def test_neither_cuts_nor_later_words_change_a_tag(tagger, words, places):
    tagger.states.close(1)
    cut = np.concatenate([tagger.tag(1, part) for part in pieces(words, places)])
    assert_array_equal(cut, tagger.tag(0, words, peek=True))


def test_without_a_file_it_knows_the_lexicon_and_guesses_the_rest():
    stored = Tagger.load(trees.unpack(b"".join(trees.pack(Tagger.from_lexicon().save()))))
    assert tags(stored, "the dogs were blorking glumpily , Zorbek") == "DT NNS VBD VBG RB , NNP"


@needs_corpora
def test_it_tags_web_text():
    train, dev = (Source(str(CORPORA / f"pos/ewt-{part}.tsv.xz")) for part in ("train", "dev"))
    tagger, right = Tagger.from_text(read_tagged(train)), []
    for piece in read_tagged(dev):
        found = zip(tagger.tag(2, piece.words), piece.tags, strict=True)
        right += [number == NUMBERS[tag] for number, tag in found if tag]
    assert np.mean(right) > 0.9


@pytest.mark.parametrize("kind", ["mono", "fofe-mono", "fofe-tie"])
def test_the_net_learns_from_earlier_tags_and_not_from_a_tokens_own(kind):
    ids = zipf(0, 6000, words=4)

    def perplexity(tags):
        expert = tiny_expert("fofe", pos=kind, hidden=16, layer_rate=0.05, rehearsals=1)
        scores = learn_one(expert, ids, np.int32(tags))
        return np.exp(-np.log(scores.probs[-500:]).mean())

    assert perplexity(np.roll(ids, -1)) < 1.5 < 3.3 < perplexity(ids)
