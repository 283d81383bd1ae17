"""Compiles a language's starter from other packages' data and from its sample text."""

import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import chain

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.lexicon import letters_of
from foreword.engine.suggest.slips import slips_of
from foreword.engine.suggest.starters import capitals, sphinx, word_lists, word_pairs
from foreword.engine.suggest.starters.contexts import context_ids
from foreword.engine.suggest.starters.conventions import conventions, sample_text, table
from foreword.engine.suggest.starters.dictionary import Dictionary
from foreword.engine.suggest.starters.elisions import Elisions, elided_forms
from foreword.engine.suggest.starters.english import english_words
from foreword.engine.suggest.starters.marks import Marks
from foreword.engine.suggest.starters.ngrams import BOUNDARY, Order
from foreword.engine.suggest.starters.pinyin import Pinyin
from foreword.engine.suggest.starters.sample import ALONE, BESIDE_NGRAMS, BY_CHARACTER, Sample
from foreword.engine.suggest.starters.whole_words import WholeWords
from foreword.engine.suggest.starters.withheld import Withheld
from foreword.engine.suggest.words import NOT_A_WORD, PIECE, checksums
from foreword.protocol.messages import Probs
from foreword.protocol.trees import Tree
from foreword.workers import heap

_UNSPACED = ("ja", "zh")
_PUNCTUATION = 0.15
"""The share of a text's pieces that are not words."""
_SPOKEN = 0.3
"""The weight of the trigram's own unigrams when they are mixed with wordfreq's."""
_SURE = 1.5e-6  # A listed word that is commoner is a word, though no dictionary has it: realise.
_SAMPLED = 0.2
"""The weight of the sample's frequency for a word that wordfreq lacks, such as peut-être."""
_NO_TRIGRAM = (
    "English suggestions use word pairs, which predict less well than the trigram of pocketsphinx: "
    "that has no wheel for this Python, so use Python 3.13, or build it with a compiler "
    "(pip install pocketsphinx)"
)


def compiled(code: str) -> Tree:
    """Return the fields of a `Language`, as they are stored."""
    text = sample_text(code)
    if code in _UNSPACED:
        return _unspaced(code, text)
    pieces = _pieces(text)
    used = Counter[str]()
    for piece, count in Counter(pieces).items():
        used[words.key(piece)] += count * piece[0].isalpha()
    trigram = sphinx.Trigram() if code == "en" and sphinx.is_installed() else None
    lemmas = word_lists.lemmas(code)
    shares, dictionary = _words(code, lemmas, +used, trigram)
    uses = capitals.uses_within_sentences(pieces)
    spelt = capitals.with_capitals(code, shares, lemmas, uses)
    tree = _word_list(code, dict(zip(spelt, shares.values(), strict=True)))
    ids = {key: number for number, key in enumerate(tree["keys"].split("\n"))}
    tree["spellings"] |= capitals.by_word_before(uses, spelt)
    tree |= {"has_capitals": code in table("capitals"), "dictionary": vars(dictionary)}
    if elided_forms(code):
        tree["elisions"] = Elisions(code, lemmas, +used).allowed([*ids])
    del shares, lemmas, uses, spelt
    heap.trim()
    if trigram:
        tree["unigrams"], tree["orders"] = _with_trigram(trigram, ids, tree["frequencies"])
    elif code == "en":
        warnings.warn(_NO_TRIGRAM, stacklevel=1)
    if code == "en":
        share = word_pairs.BESIDE_TRIGRAM if trigram else word_pairs.ALONE
        tree["pairs"] = vars(word_pairs.bigrams(ids, share))
    return _with_sample(code, tree, ids, text, pieces)


def _pieces(text: str) -> list[str]:
    """Cut a text into pieces, of which those that are equal are one object."""
    cut = cache(lambda run: [*map(sys.intern, PIECE.findall(run))])
    return [
        piece for line in text.splitlines() for run in (*line.split(), "\n") for piece in cut(run)
    ]


def _words(
    code: str, lemmas: Mapping[str, str], used: Counter[str], trigram: sphinx.Trigram | None
) -> tuple[dict[str, float], Dictionary]:
    """Return the words to offer with their shares, commonest first, and the dictionary."""
    shares, withheld = word_lists.frequencies(code), Withheld(code)
    checked = code == "en" or code in word_lists.SPELL_CHECKED
    names = {*table("capitals").get(code, "").lower().split(), *conventions(code).shortcuts}
    known = word_lists.dictionary(code) if checked else Counter[str]()
    sure = [known, used, names, {} if code == "en" else lemmas]  # Its lemmas include misspellings.
    of_forms = {each: shares.pop(each) for each in elided_forms(code) if each in shares}
    if code == "en":
        shares = english_words(shares, trigram.words if trigram else [], known)

    def is_known(word: str) -> bool:
        return not word.islower() or word.capitalize() in lemmas or any(word in e for e in sure)

    for word in word_lists.misspellings(shares, is_known) if checked else ():
        del shares[word]
    if of_forms:
        shares = Elisions(code, lemmas, used).joined(shares, of_forms)
    listed, least, total = {*map(words.key, shares)}, min(shares.values()), used.total()
    for key, count in used.items():
        if key not in listed and key not in withheld and not any(map(str.isdigit, key)):
            shares[key] = _SAMPLED * count / total if count > 1 else least
    commonest = sorted(filter(words.is_word, shares), key=shares.__getitem__, reverse=True)
    common = (word for word, share in shares.items() if share > _SURE * checked)
    dictionary = Dictionary.of(code, map(str.lower, chain(*sure, common)))
    return {word: shares[word] for word in commonest}, dictionary


def _word_list(code: str, shares: dict[str, float]) -> Tree:
    """Return the fields of a `Language` that has only words."""
    keys = [NOT_A_WORD, *map(words.key, shares)]
    frequencies = np.array([0, *shares.values()])
    frequencies *= (1 - _PUNCTUATION) / frequencies.sum()
    frequencies[BOUNDARY] = _PUNCTUATION
    return {
        "keys": "\n".join(keys),
        "spellings": {
            key: word
            for key, word in zip(keys[1:], shares, strict=True)
            if word not in (key, key.capitalize())
        },
        "capitalised": np.array([False, *(word[0].isupper() for word in shares)]),
        "letters": letters_of(keys),
        "sounds": checksums(slips_of(code).sounds("\n".join(keys)).split("\n")),
        "frequencies": frequencies,
        "unigrams": frequencies,
        "orders": [],
    }


def _with_trigram(
    trigram: sphinx.Trigram, numbers: dict[str, int], frequencies: Probs
) -> tuple[Probs, list[Order]]:
    """Number the trigram's words as the list's are, and let it back off to wordfreq's words too."""
    ends = {"<s>": BOUNDARY, "</s>": BOUNDARY}
    ids = np.array([numbers.get(word, ends.get(word, -1)) for word in trigram.words], np.int32)
    spoken = np.bincount(ids[ids >= 0], trigram.probs[ids >= 0], len(frequencies))
    return _SPOKEN * spoken + (1 - _SPOKEN) * frequencies, trigram.orders(ids)


def _unspaced(code: str, text: str) -> Tree:
    """Return a language whose ids are characters, and which has its words apart."""
    listed, used = word_lists.frequencies(code), Counter(filter(words.is_unspaced, text.split()))
    for word, count in used.items():
        listed[word] = listed.get(word, 0) + (count - 0.8) / used.total()
    shares = defaultdict[str, float](float)
    for word, share in listed.items():
        for each in filter(words.is_word, PIECE.findall(word)):
            shares[words.key(each)] += share
    tree = _word_list(code, dict(sorted(shares.items(), key=lambda item: -item[1])))
    ids = {key: number for number, key in enumerate(tree["keys"].split("\n"))}
    whole = WholeWords.of(listed, ids, _PUNCTUATION, table(code)["bound"])
    tree["whole_words"] = whole.tree()
    if code == "zh":
        tree["pinyin"] = Pinyin.of(whole).tree()
    return _with_sample(code, tree, ids, text := text.replace(" ", ""), _pieces(text))


def _with_sample(code: str, tree: Tree, ids: dict[str, int], text: str, pieces: list[str]) -> Tree:
    """Add a sample's counts, if there is any text, and return the tree in its stored types."""
    if text:
        keys = ["\n", *map(cache(words.key), pieces)]
        read = context_ids(keys, ids.get, conventions(code).abbreviations)
        spellings = [k.title() if c else k for k, c in zip(ids, tree["capitalised"], strict=True)]
        trust = BY_CHARACTER if code in _UNSPACED else BESIDE_NGRAMS if code == "en" else ALONE
        tree["sample"] = Sample.of(read, spellings, tree["unigrams"], trust).tree()
        tree["marks"] = vars(Marks.of(text, keys, ids))
    floats = {name: tree[name].astype(np.float32) for name in ("frequencies", "unigrams")}
    return tree | floats | {"orders": [*map(vars, tree["orders"])]}
