"""English word frequencies for a state that has learnt nothing yet.

They are pyspellchecker's, from film subtitles. Names get their capitals from TextBlob's lexicon.
"""

import re
from pathlib import Path

import numpy as np

from foreword.engine.storage import files
from foreword.engine.storage.directory import STARTER, has_starter
from foreword.engine.text.pos_lexicon import likeliest_tags
from foreword.protocol.trees import Tree

WORDS = 30_000
_KIND = b"STAR"
_PROFANITY = re.compile(r"fuck|shit|cunt|bitch|nigg|fagg?ot|whore|slut|asshole|dickhead|cocksuck")
"""These are offered only once they have been typed."""


def write_starter(folder: Path, english: bool) -> None:
    words, counts = [], []
    if english:
        from spellchecker import SpellChecker

        tags, frequencies = likeliest_tags(), SpellChecker().word_frequency.dictionary
        for word in sorted(frequencies, key=frequencies.__getitem__, reverse=True)[:WORDS]:
            stem = word.partition("'")[0]
            is_name = stem not in tags and stem.capitalize() in tags and word not in tags
            if not _PROFANITY.search(word):
                words.append(word.capitalize() if is_name or stem == "i" else word)
                counts.append(frequencies[word])
    tree = {"words": words, "counts": np.array(counts, np.int64)}
    files.write_tree(folder / STARTER, _KIND, 0, tree)


def read_starter(folder: Path) -> Tree | None:
    return files.read_tree(folder / STARTER, _KIND, 0) if has_starter(folder) else None
