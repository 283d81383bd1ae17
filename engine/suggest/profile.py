"""One user's profile: learning, adding, blocking and forgetting words, and reading them back."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

from foreword.engine.suggest import words
from foreword.engine.suggest.forgetting import Eraser, digest, folds, forgotten_in, forms
from foreword.engine.suggest.history import FOR_GOOD, MEMORY, Latest, Memory
from foreword.engine.suggest.passwords import is_secret, screened
from foreword.engine.suggest.profile_db import (
    ADDED,
    BLOCKED,
    FORGOTTEN,
    KEPT,
    KINDS,
    LINE,
    PHRASE,
    Entry,
    Place,
    ProfileDb,
    Writer,
)
from foreword.protocol.api import Reply
from foreword.protocol.lines import Masks

_LINES_AT_ONCE = 5000
"""Lines that `learn_notes` stores in one transaction, while other programs have to wait."""


class Profile:
    """A user's profile database and its in-memory view. For one thread at a time."""

    def __init__(self, database: ProfileDb, masks: Masks) -> None:
        self._masks = masks
        self.database, self._memory = database, Memory()
        self._stamp: object = None

    def memory_if_current(self) -> Memory | None:
        """Return the in-memory view, or None if the file would have to be read first."""
        return self._memory if self.database.stamp() == self._stamp else None

    def memory(self) -> Memory:
        """Return the in-memory view, updated with any process's changes to the file."""
        memory, stamp, latest = self._memory, self.database.stamp(), Latest()
        if stamp == self._stamp:
            return memory
        if memory.characters > 2 * MEMORY:
            memory = Memory()
        place = self.database.read(memory.place, latest.take)
        if place.edition != memory.place.edition:
            memory = Memory()
        if place != memory.place:
            self._memory, self._stamp = Memory(), None  # In case it is left half updated.
            memory.take(latest, place)
        self._memory, self._stamp = memory, stamp
        return memory

    def learn(
        self, text: str, producer: str | None = None, seq: int = 0, verbatim: bool = False
    ) -> None:
        """Store a text's lines, without secrets unless it is `verbatim`.

        A repeated `producer` and `seq` changes nothing.
        """
        if not text.strip():
            return
        with self.database.writing() as writer:
            if producer is None or writer.is_new(producer, seq):
                added = cache(lambda: {words.key(word) for *_, word in writer.listed(ADDED)})
                masked = map(self._masks.hide, text.splitlines())
                kept = masked if verbatim else screened(masked, lambda key: key in added())
                _unforget(writer, lines := [*filter(str.strip, kept)])
                for line in lines:
                    writer.add(LINE, line)

    def learn_notes(self, notes: Iterable[Iterable[str]]) -> int:
        """Store the lines of several texts, and return how many were new.

        Lines that it has are passed over and forgotten words stay out, so the notes may come again.
        """
        held = self.texts()
        had, added = Counter(map(hash, held.pop(LINE))), {*map(words.key, held[ADDED])}
        forgotten, new = {*held[FORGOTTEN]}, 0
        split = ((each for line in note for each in line.splitlines() or [""]) for note in notes)
        masked = (map(self._masks.hide, note) for note in split)
        lines = (each for note in masked for each in screened(note, added.__contains__))
        while text := "".join(each + "\n" for each in islice(lines, _LINES_AT_ONCE)):
            if unwanted := [*forgotten_in(text, forgotten)]:
                text = Eraser(unwanted).erase(text)
            with self.database.writing() as writer:
                for line in filter(str.strip, text.split("\n")):
                    if had[hash(line)]:
                        had[hash(line)] -= 1
                    else:
                        writer.add(LINE, line)
                        new += 1
        return new

    def add(self, kind: str, new: Sequence[str]) -> None:
        """Extend any list but the lines. An abbreviation stands for its latest phrase only."""
        with self.database.writing() as writer:
            if kind in (ADDED, PHRASE):
                _unforget(writer, new)
            for each in new:
                if kind == PHRASE and (short := words.key(each.partition("\t")[0])):
                    for number, _, old in writer.listed(PHRASE):
                        if old != each and words.key(old.partition("\t")[0]) == short:
                            writer.change(number, None)
                    for number, _, undone in writer.listed(KEPT):
                        if words.key(undone) == short:
                            writer.change(number, None)
                writer.add(kind, each)

    def remove_phrases(self, old: Sequence[str]) -> None:
        """Remove stored phrases, each given by its text or its abbreviation."""
        keys = {*map(words.key, old)}
        with self.database.writing() as writer:
            for number, _, entry in writer.listed(PHRASE):
                if not keys.isdisjoint(words.key(entry).split("\t")):
                    writer.change(number, None)
        self.database.compact()

    def unblock(self, old: Sequence[str]) -> None:
        folded = {fold for word in old for fold in folds(word)}
        hashed = {FOR_GOOD + digest(fold) for fold in folded}
        with self.database.writing() as writer:
            for number, _, word in writer.listed(BLOCKED):
                if folds(word) & folded:
                    writer.change(number, None)
            for number, _, entry in writer.listed(FORGOTTEN):
                if entry in hashed:
                    writer.change(number, entry.removeprefix(FOR_GOOD))

    def forget(self, old: Sequence[str]) -> list[str]:
        """Erase these words, and return what went. A blocked word stays blocked.

        Hashes keep other sources from offering them. A secret needs none, since none offers it.
        """
        if not old:
            return []
        eraser, changed = Eraser(old), list[tuple[Entry, str]]()

        def erase(entry: Entry) -> None:
            if entry[1] != FORGOTTEN and (left := eraser.erase(entry[2])) != entry[2]:
                changed.append((entry, left))

        with self.database.writing() as writer:
            writer.scan(erase)
            hashes = {digest(fold) for word in old if not is_secret(word) for fold in folds(word)}
            for (number, kind, text), left in changed:
                writer.change(number, left if kind == LINE else None)
                if kind != LINE:
                    eraser.erased[text.rpartition("\t")[2]] = None
                if kind == BLOCKED and not is_secret(text):
                    hashes.update(FOR_GOOD + digest(fold) for fold in folds(text))
            for each in sorted(hashes):
                writer.add(FORGOTTEN, each)
        self.database.compact()
        return [*eraser.erased]

    def delete(self) -> None:
        self.database.delete()
        self._memory, self._stamp = Memory(), None

    def texts(self) -> dict[str, list[str]]:
        """Return the texts of all entries, by kind."""
        texts = {kind: list[str]() for kind in KINDS}
        self.database.read(Place(), lambda entry: texts[entry[1]].append(entry[2]))
        return texts

    def export(self, shared_words: Iterable[str]) -> Reply:
        """Return the profile's lists.

        A word can be guessed from its hash, so only those of `shared_words` are given. Anyone may
        know them, and they would be offered again if their hashes were left out.
        """
        texts = self.texts()
        if hashes := texts[FORGOTTEN]:
            public = (word for word in shared_words if not is_secret(word))
            shared = {digest(fold) for word in public for fold in folds(word)}
            texts[FORGOTTEN] = [each for each in hashes if each.removeprefix(FOR_GOOD) in shared]
        return {"lines": texts.pop(LINE), **texts}

    def words(self) -> list[str]:
        """Return all learnt or added words, each in its usual spelling, commonest first."""
        pieces, added = Counter[str](), set[str]()

        def count(entry: Entry) -> None:
            _, kind, text = entry
            if kind == LINE:
                pieces.update(words.PIECE.findall(text))
            elif kind == ADDED:
                pieces[text] += 1
                added.add(text)

        self.database.read(Place(), count)
        spellings = defaultdict[str, Counter[str]](Counter)
        for piece, uses in pieces.items():
            if piece in added or words.is_word(piece):
                spellings[words.key(piece)][piece] = uses
        ranked = sorted(spellings.values(), key=Counter.total, reverse=True)
        return [each.most_common(1)[0][0] for each in ranked]


def _unforget(writer: Writer, texts: Sequence[str]) -> None:
    """Remove from the forgotten list any word that these texts use again."""
    if forgotten := writer.listed(FORGOTTEN):
        used = {each for *_, each in forgotten}.intersection(map(digest, forms("\n".join(texts))))
        for number, _, each in forgotten:
            if each in used:
                writer.change(number, None)
