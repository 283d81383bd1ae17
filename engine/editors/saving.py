"""Learns the words of a saved file that have not been learnt from it before."""

from collections.abc import Iterator
from functools import cache
from itertools import compress, islice

import regex

from foreword.engine.editors import word_diff
from foreword.engine.editors.saved_table import SavedTable, Version
from foreword.engine.suggest import forgetting, words
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.secret_labels import without_labelled
from foreword.engine.suggest.words import GAP, UNSPACED

MOST_WORDS = 1_000_000
"""The most words that are learnt from one file."""
BATCH = 30_000
"""Characters that are learnt at a time. A completion may have to wait for one batch."""
LONGEST_RUN = 1000
"""More characters than this without a space are data, and are left out."""

_RUN = regex.compile(rf"(?={UNSPACED})\X|[^\s{UNSPACED}]+", regex.V1)
"""Matches what is compared as one word, with punctuation, so no password is learnt in part."""
_CORE = regex.compile(r"[\p{L}\p{N}](?:.*[\p{L}\p{N}])?\p{M}*").search
_GAPS = regex.compile(rf"{GAP}(?: ?{GAP})++")


def learn_saved(predictor: Predictor, table: SavedTable, uri: str, text: str, found: str) -> None:
    """Learn what is new in `text`, and record its words in the table.

    `found` is the file as it was when it was opened, or when a word was last forgotten. A forgotten
    word is learnt again only if it has been typed since.
    """
    # Labels are read now, since a new password's label may be old text, which is not learnt again.
    text = "\n".join(without_labelled(text.split("\n")))
    with table.locked():
        digest = cache(lambda run: table.digest(_key(run)))
        digests = [digest(run[0]) for run in islice(_RUN.finditer(text), MOST_WORDS)]
        new, removed = word_diff.compare(digests, table.version(uri))
        if any(new):
            word_diff.clear_copied(digests, new, table.other_files(uri))
        is_retyped = cache(lambda word: _uses(word, text) > _uses(word, found))
        known = bytearray(not flag for flag in new)
        for done, batch in _batches(text, new):
            unwanted = [
                word
                for word in forgetting.forgotten_in(batch, table.forgotten)
                if not is_retyped(word)
            ]
            predictor.learn(forgetting.Eraser(unwanted).erase(batch) if unwanted else batch)
            if done < len(digests):  # The editor may end this process before the next batch.
                known[:done] = bytearray([True]) * done
                table.store(uri, Version([*compress(digests, known)], removed))
                predictor.suggest("")  # Or the next completion reads all the batches at once.
        table.store(uri, Version(digests, removed))


def _key(run: str) -> str:
    """Return a run without case or outer punctuation. Secrets share a key, so none is guessed."""
    if len(run) > LONGEST_RUN or is_secret(run):
        return GAP
    core = _CORE(run)
    return words.key(core[0] if core else run)


def _batches(text: str, new: bytearray) -> Iterator[tuple[int, str]]:
    """Yield, for each batch, how many words have been covered and the lines of the new ones."""
    parts, size, end = list[str](), 0, 0
    runs = islice(_RUN.finditer(text), len(new) if any(new) else 0)
    for done, run in enumerate(runs, 1):
        space = text[end : run.start()]
        end = run.end()
        parts.append("\n" if "\n" in space else space[:1] and " ")
        if new[done - 1] and len(run[0]) <= LONGEST_RUN:
            parts.append(run[0])
            size += len(run[0]) + 1
        else:
            parts.append(GAP)
        if size >= BATCH or done == len(new):
            yield done, _lines_with_words("".join(parts))
            parts, size = [], 0


def _lines_with_words(text: str) -> str:
    lines = (_GAPS.sub(GAP, line) for line in text.split("\n"))
    return "\n".join(line for line in lines if any(map(words.is_word, words.PIECE.findall(line))))


def _uses(word: str, text: str) -> int:
    return forgetting.Eraser([word]).erase(text).count(GAP)
