"""A growing list of words that can be searched by a prefix, even a mistyped one."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import distance, process

from foreword.engine.suggest.folding import plain, strokes, with_more_marks
from foreword.engine.suggest.words import is_word, key
from foreword.protocol.messages import Floats

Numbers = NDArray[np.intp]
Letters = NDArray[np.uint16]
Weights = NDArray[np.float64]
Key = TypeVar("Key")
Found = TypeVar("Found")

TYPO = 2e-4
"""The weight of a word from which a letter is missing, or in which two have changed places."""
STRAY = TYPO / 10
"""The weight for a wrong or extra letter, which could have been any of several."""
UNMARKED = 0.3
"""The weight of a word whose accents, apostrophes or hyphens were not typed."""
MISMARKED = 1e-3
"""The weight of a word that lacks an accent, apostrophe or hyphen that was typed."""
_TYPO_DESPITE_MARKS = 0.01  # Scales a typo's weight if the user took the care to type an accent.
SHORTEST_TYPO = 3  # Letters in the shortest prefix that is corrected.
_INDEXED = 32
"""Letters of each word that the search table holds. Any more are compared as a string."""
_FIRST_MARK, _LENGTH, _LETTER_SET = _INDEXED + 1, _INDEXED + 2, _INDEXED + 3
_COMPARED = 250  # The most words, of those with nearly the same letters, whose edits are counted.
_CHUNK = 2048  # Words that are put in the table at a time.
_REMEMBERED = 256  # Searches whose results are cached.


def letters_of(keys: Sequence[str]) -> Letters:
    """Return the table that words are searched by: a column for each, of its unmarked letters.

    Of a code point, the low 16 bits are enough to tell. After the letters come a row of zeros, the
    place of each word's first mark, its length, and two rows with a bit for each letter it has.
    """
    table = np.zeros((_LETTER_SET + 2, len(keys)), np.uint16)
    for start in range(0, len(keys), _CHUNK):
        some = keys[at := slice(start, start + _CHUNK)]
        bare = [plain(each) or each if is_word(each) else "" for each in some]
        table[:_INDEXED, at] = (
            np.array(bare, f"U{_INDEXED}").view(np.uint32).reshape(-1, _INDEXED).T
        )
        table[_FIRST_MARK, at] = [*map(_first_mark, map(strokes, some), bare)]
        table[_LENGTH, at] = [*map(len, bare)]
        letters = table[:_INDEXED, at].astype(np.uint32)
        bits = np.bitwise_or.reduce(np.sign(letters) << letters % 32)
        table[_LETTER_SET:, at] = bits & 0xFFFF, bits >> 16
    return table


def _first_mark(pressed: str, bare: str) -> int:
    if pressed == bare:
        return 0xFFFF
    return next((at for at, each in enumerate(bare) if pressed[at : at + 1] != each), len(bare))


class Lexicon:
    """Numbers word keys in order of arrival. Keys that are not words, like commas, never match."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.keys: list[str] = []
        self._letters = letters_of([])
        self._matches = dict[tuple[str, bool], tuple[Numbers, Weights]]()
        self._near_starts = dict[bytes, Numbers]()
        """`_matches` and `_near_starts` cache recent searches, until a word is added."""
        self._text = np.empty(0, np.uint32)
        self._starts = np.empty(0, np.intp)
        self._by_first = dict[str, tuple[Numbers, Numbers]]()
        """For `starting`: all keys' characters, where each key starts, and the shortest answers."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def are_words(self) -> NDArray[np.bool_]:
        return np.not_equal(self._letters[0, : len(self)], 0)

    def add(self, keys: Iterable[str], letters: Letters | None = None) -> Numbers:
        """Add the keys that are new, and return the numbers of all those given.

        `letters` saves time, if the keys' table is at hand.
        """
        numbers, keys, size = self.numbers, list(keys), len(self.keys)
        new = [each for each in dict.fromkeys(keys) if each not in numbers]
        numbers.update(zip(new, range(size, size + len(new)), strict=True))
        self.keys += new
        if new:
            self._matches.clear()
            self._near_starts.clear()
        if len(self) > self._letters.shape[1]:
            self._letters = np.pad(self._letters, [(0, 0), (0, len(new) + size // 4)])
        given = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
        if letters is None:
            self._letters[:, size : len(self)] = letters_of(new)
        else:
            self._letters[:, given] = letters
        return given

    def match(self, prefix: str, typos: bool = True) -> tuple[Numbers, Weights]:
        """Return the numbers of the words that a prefix may stand for, and how well each fits.

        The arrays must not be changed.
        """
        if not len(self):
            return np.empty(0, np.intp), np.empty(0)
        if len(prefix) > SHORTEST_TYPO:
            return self._match(prefix, typos)
        return _remembered(self._matches, (prefix, typos), lambda: self._match(prefix, typos))

    def _match(self, prefix: str, typos: bool) -> tuple[Numbers, Weights]:
        letters, pressed = self._letters[:, : len(self)], strokes(key(prefix))
        bare = plain(pressed) or pressed
        typed = np.array([ord(each) & 0xFFFF for each in bare[:_INDEXED]], np.uint16)
        exact, near, slips = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
        if typos and SHORTEST_TYPO <= len(bare) <= _INDEXED:
            search = partial(_starting_within_one_typo, letters, typed)
            words = _remembered(self._near_starts, typed[:3].tobytes(), search)
            exact, near, slips = _within_one_typo(letters, typed, words)
        else:
            exact = (letters[0] == typed[0] if bare else letters[0] > 0).nonzero()[0]
            for place in range(1, len(typed)):
                exact = exact[letters[place, exact] == typed[place]]
        if len(bare) > _INDEXED:
            exact = exact[[plain(self.keys[each]).startswith(bare) for each in exact.tolist()]]
        marked = bare != pressed
        fits = np.full(len(exact), MISMARKED if marked else 1.0)
        if bare and len(doubted := (letters[_FIRST_MARK, exact] < len(pressed)).nonzero()[0]):
            plainly = not (marked or "I" in prefix)
            fits[doubted] = UNMARKED if plainly else self._fits(exact[doubted], prefix, marked)
        slips = slips * (_TYPO_DESPITE_MARKS if marked else 1)
        return np.concatenate([exact, near]), np.append(fits, slips)

    def near(self, word: str, probs: Floats, least: float) -> tuple[Numbers, Numbers]:
        """Return the likeliest words within two edits of a whole word, and their edits' numbers.

        `probs` has the probability of the first words, of which those under `least` are left out.
        """
        if not 2 <= len(bare := plain(word)) <= _INDEXED - 2:
            return np.empty(0, np.intp), np.empty(0, np.intp)
        bits = sum({1 << ord(each) % 32 for each in bare})
        lengths, low, high = self._letters[_LENGTH:, : len(probs)]
        fitting = (lengths >= max(len(bare) - 2, 1)) & (lengths <= len(bare) + 2)
        numbers = np.flatnonzero(fitting & (probs > least))
        sets = high.take(numbers).astype(np.uint32) << 16 | low.take(numbers)
        changed = np.bitwise_count(sets ^ bits)
        numbers, changed = numbers[close := np.flatnonzero(changed <= 4)], changed[close]
        if len(numbers) > _COMPARED:
            hopes = probs[numbers] * np.where(changed > 2, 0.003, 1)
            numbers = numbers[np.argpartition(-hopes, _COMPARED)[:_COMPARED]]
        letters = self._letters[: len(bare) + 2].take(numbers, axis=1)
        others = (
            np.ascontiguousarray(letters.T, np.uint32).view(f"U{len(letters)}").ravel().tolist()
        )
        edits = process.cdist([bare], others, scorer=distance.OSA.distance, score_cutoff=2)[0]
        return numbers[edits <= 2], edits[edits <= 2].astype(np.intp)

    def starting(self, start: str) -> tuple[Numbers, Numbers]:
        """Return the words whose keys start exactly so, and each one's next character, or 0."""
        if len(self._starts) < len(self):
            new = self.keys[len(self._starts) :]
            lengths = np.fromiter(map(len, new), np.intp, len(new)) + 1
            self._starts = np.append(self._starts, len(self._text) + lengths.cumsum() - lengths)
            text = "\0".join([*new, ""]).encode("utf-32-le")
            self._text = np.append(self._text, np.frombuffer(text, "<u4"))
            self._by_first.clear()
        numbers, nexts = self._starting_with(start[:1])
        for place, each in enumerate(start[1:], 2):
            numbers = numbers[nexts == ord(each)]
            nexts = self._letters_at(numbers, place)
        return numbers, nexts

    def _starting_with(self, first: str) -> tuple[Numbers, Numbers]:
        """Do as `starting` for one character or none, and keep the answer."""
        if first not in self._by_first:
            if first:
                numbers, firsts = self._starting_with("")
                numbers = numbers[firsts == ord(first)]
            else:
                numbers = np.flatnonzero(self.are_words)
            self._by_first[first] = numbers, self._letters_at(numbers, len(first))
        return self._by_first[first]

    def _letters_at(self, numbers: Numbers, place: int) -> Numbers:
        return self._text[self._starts[numbers] + place].astype(np.intp)

    def pressed(
        self, start: str, presses: Sequence[Mapping[str, float]]
    ) -> tuple[Numbers, Weights]:
        """Return the words that start so and may go on with these key presses, and their weights.

        Each press maps unmarked letters to their weights.
        """
        certain = [{each: 1.0} for each in plain(strokes(key(start)))]
        numbers, fits = np.flatnonzero(self.are_words), np.ones(1)
        for place, press in enumerate([*certain, *presses][:_INDEXED]):
            weights = np.zeros(1 << 16, np.float32)
            weights[[ord(each) & 0xFFFF for each in press]] = [*press.values()]
            fits = fits * weights[self._letters[place, numbers]]
            numbers, fits = numbers[fits > 0], fits[fits > 0]
        return numbers, fits

    def _fits(self, numbers: Numbers, prefix: str, marked: bool) -> list[float]:
        """Weigh words with marks, such as accents, that match the prefix apart from those marks."""
        starts = strokes(key(prefix)), strokes(key(prefix.replace("I", "ı")))
        keys = [strokes(self.keys[each]) for each in numbers.tolist()]
        fits = [1.0 if each.startswith(starts) else UNMARKED for each in keys]
        if marked and UNMARKED in fits:
            has_typed_marks = with_more_marks(starts[0]).match
            for i, each in enumerate(keys):
                if fits[i] < 1 and not has_typed_marks(unicodedata.normalize("NFD", each)):
                    fits[i] = MISMARKED
        return fits


def _remembered(cache: dict[Key, Found], key: Key, search: Callable[[], Found]) -> Found:
    cache[key] = found = cache.pop(key) if key in cache else search()
    if len(cache) > _REMEMBERED:
        del cache[next(iter(cache))]
    return found


def _starting_within_one_typo(letters: Letters, typed: Letters) -> Numbers:
    """Return the words whose first three letters are within one typo of those typed."""
    (a, b, c), (x, y, z) = letters[:3], typed[:3]
    ay, by, bz, cy, cz = a == y, b == y, b == z, c == y, c == z
    likely = (a == x) & (by | bz | cy | cz) | cz & by | (b == x) & (cy | ay) | ay & bz
    words: Numbers = likely.nonzero()[0]
    return words


def _within_one_typo(
    letters: Letters, typed: Letters, words: Numbers
) -> tuple[Numbers, Numbers, Weights]:
    """Return those `words` that start with `typed`, those a typo away, and the latter's weights."""
    wanted = typed[:, None]
    start = letters[: len(typed) + 1].take(words, axis=1)
    same, later, earlier = start[:-1] == wanted, start[1:] == wanted, start[:-2] == wanted[1:]
    wrong, agreed = len(typed) - same.sum(axis=0), np.logical_and.accumulate(same)
    missing, extra = (later | agreed).all(axis=0), (earlier | agreed[:-1]).all(axis=0)
    swapped = (wrong == 2) & (later[:-1] & earlier & ~same[:-1]).any(axis=0)
    near = (wrong > 0) & ((wrong == 1) | missing | extra | swapped)
    return words[wrong == 0], words[near], np.where((missing | swapped)[near], TYPO, STRAY)
