"""The predictive-text interface. docs/predictor.md describes it."""

import itertools
import json
import os
import re
import secrets
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from foreword.engine.storage.files import naming, write_whole
from foreword.engine.suggest.handlers import check_words, is_acceptable
from foreword.engine.suggest.local_backend import (
    LocalBackend,
    implied_languages,
    prepare,
    shared_model,
)
from foreword.engine.suggest.ranking import Suggestion
from foreword.protocol import api
from foreword.protocol.errors import ForewordError, InputError, Refused

if TYPE_CHECKING:
    from foreword.protocol.connection import Connection

PathLike = str | os.PathLike[str]

EXPORT_FORMAT = 2
LONGEST_TEXT = 200_000
"""The most characters in one call of `learn`. This many fit in a request, in any script."""
_WORDS_PER_CALL = 1000
_LONGEST_PREFIX = 2000
_LATER_LISTS = {"phrase": "add_phrase", "kept": "keep"}
"""The lists that format 2 has. An export that needs neither is of format 1."""
_LISTS = {"added": "add", "blocked": "block", "forgotten": "forgotten"} | _LATER_LISTS
_WATCHED = 64  # The latest corrections, which `learn` checks for having been undone.
_LEAD_IN = 12  # Characters before a corrected word by which its place is known again.


class Backend(Protocol):
    """Answers a `Predictor`'s requests, in this process or through a server."""

    def call(self, op: str, **fields: Any) -> api.Reply: ...

    def close(self) -> None: ...


class _Remote:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self.close = weakref.finalize(self, connection.close)
        self._producer, self._seqs = secrets.token_urlsafe(12), itertools.count(1)

    def call(self, op: str, **fields: Any) -> api.Reply:
        if op == "learn":  # So that it counts once if the connection has to resend it.
            fields |= {"producer": self._producer, "seq": next(self._seqs)}
        return self._connection.send(op, **fields).result()


class Predictor:
    """Suggests words and learns what one person types. Make one with `open` or `connect`."""

    incognito: bool
    """While this is true, `learn` does nothing."""

    def __init__(self, backend: Backend, profile: str | None, incognito: bool) -> None:
        self._backend: Backend | None = backend
        self._profile, self.incognito = profile, incognito
        self._corrected = deque[tuple[str, str]](maxlen=_WATCHED)
        """Words that `correct` would replace, each after the text that led up to it."""

    @classmethod
    def open(
        cls,
        directory: PathLike,
        *,
        profile: str | None = None,
        starter: bool = True,
        incognito: bool = False,
        language: str | Iterable[str] | None = None,
        pretrained: PathLike | None = None,
    ) -> Self:
        """Open a state in this process, or create it.

        The starter is of `language`, or else of the languages that the state was created with,
        which is English by default. `pretrained` names a transformer to mix in.
        """
        _check_profile(profile)
        if not os.fspath(directory):
            raise InputError("the state directory's name is empty")
        model = None if pretrained is None else os.fspath(pretrained)
        languages = prepare(folder := Path(directory), language, starter)
        learner = shared_model(folder)
        if starter and not languages:
            languages = implied_languages(folder, learner)
        return cls(LocalBackend(learner, languages, folder, model), profile, incognito)

    @classmethod
    def connect(
        cls,
        endpoint: str | None = None,
        *,
        profile: str | None = None,
        incognito: bool = False,
        timeout: float = 10.0,
        key: PathLike | None = None,
        server_key: PathLike | None = None,
    ) -> Self:
        """Connect to `foreword serve`, which keeps the profile."""
        from foreword.protocol.connection import Connection
        from foreword.protocol.keys import client_keys

        _check_profile(profile)
        connection = Connection(endpoint, timeout, client_keys(key, server_key))
        return cls(_Remote(connection), profile, incognito)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the backend. All that was learnt is on disk already."""
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    def _call(self, op: str, **fields: Any) -> api.Reply:
        if not (backend := self._backend):
            raise ForewordError("this Predictor is closed")
        with _as_input_error():
            return backend.call(op, profile=self._profile, **fields)

    def suggest(
        self,
        text: str,
        k: int = 3,
        *,
        phrases: bool = False,
        repeats: bool = True,
        keys: Sequence[str | Mapping[str, float]] = (),
    ) -> list[Suggestion]:
        """Return up to `k` words for the cursor at the end of `text`, best first. Learn nothing.

        With `phrases`, one of them may be several words. Without `repeats`, a word that was shown
        for a shorter prefix is left out. `keys` are uncertain key presses that follow `text`: each
        is the characters that it may stand for, as a string or with their weights.
        """
        fields = {"k": k, "phrases": phrases, "repeats": repeats} | _key_presses(keys)
        cut, reply = self._predict("suggest", text, **fields)
        return [_suggestion(each, cut) for each in reply["suggestions"]]

    def correct(self, text: str) -> Suggestion | None:
        """Return what should replace the word that ends `text`, or None if it should stay."""
        cut, reply = self._predict("correct", text)
        if not reply["correction"]:
            return None
        found = _suggestion(reply["correction"], cut)
        if not self.incognito:
            lead_in = text[max(found.start - _LEAD_IN, 0) : found.start].rpartition("\n")[2]
            self._corrected.append((lead_in, text[found.start : found.end]))
        return found

    def undo_correction(self, typed: str) -> None:
        """Never correct this again, unless `incognito`. It is the text that had been replaced."""
        last_word = "".join(_word_list(typed)).split()[-1:]
        self._change("keep", [] if self.incognito else last_word)

    def next_letters(self, text: str) -> dict[str, float]:
        """Return each character's probability of following `text`, the likeliest first."""
        return dict(self._predict("letters", text)[1]["letters"])

    def _predict(self, op: str, text: str, **fields: Any) -> tuple[int, api.Reply]:
        """Ask about the end of a text. Return how much of its start was left out, and the reply."""
        tail = _valid_tail(text, api.SUGGEST_CONTEXT + _LONGEST_PREFIX)
        return len(text) - len(tail), self._call(op, text=tail, **fields)

    def learn(self, text: str) -> None:
        """Keep a finished message or line in the profile. It is on disk when this returns.

        A word that it has though `correct` would have replaced it counts as an undone correction.
        """
        if len(text := _valid_tail(text, LONGEST_TEXT + 1)) > LONGEST_TEXT:
            raise InputError(f"learn takes at most {LONGEST_TEXT:,} characters at a time")
        self._call("learn", text="" if self.incognito else text)
        corrected, self._corrected = self._corrected, deque(maxlen=_WATCHED)
        for lead_in, typed in [*corrected]:
            start = re.escape(lead_in) or "(?m)^"
            if re.search(rf"{start}{re.escape(typed)}(?!['\u2019-]?\w)", text):
                self.undo_correction(typed)

    def add_phrase(self, phrase: str, abbreviation: str | None = None) -> None:
        """Store a phrase, to be offered as its start is typed, and in place of its abbreviation."""
        short, text = (_valid_tail(e, LONGEST_TEXT).strip() for e in (abbreviation or "", phrase))
        self._call("profile", action="add_phrase", words=[f"{short}\t{text}"])

    def remove_phrase(self, phrase: str) -> None:
        """Remove a stored phrase, given as its text or its abbreviation."""
        self._call("profile", action="remove_phrase", words=_word_list(phrase))

    def phrases(self) -> list[tuple[str, str | None]]:
        """Return the stored phrases, each with its abbreviation, oldest first."""
        entries = self._call("profile", action="phrases")["words"]
        return [(phrase, short or None) for short, phrase in (e.split("\t") for e in entries)]

    def words(self) -> list[str]:
        """Return the words that the profile has learnt or been given, commonest first."""
        return list(self._call("profile", action="words")["words"])

    def add_words(self, words: Iterable[str]) -> None:
        """Add words to be offered, as they are spelt, without their having been typed.

        If some are not words, the others are added, and then an `InputError` names the first.
        """
        self._change("add", _word_list(words))

    def forget(self, word: str) -> list[str]:
        """Erase a word from the profile, and do not offer it until it is learnt again.

        Return what was erased, as it had been written, such as `["Mark", "Mark's", "MARK"]`.
        """
        return self._change("forget", _word_list(word))

    def block(self, word: str) -> None:
        """Never offer a word, however often it is typed."""
        self._change("block", _word_list(word))

    def unblock(self, word: str) -> None:
        self._change("unblock", _word_list(word))

    def blocked(self) -> list[str]:
        return list(self._call("profile", action="blocked")["words"])

    def _change(self, action: str, words: list[str]) -> list[str]:
        """Apply an action to words, and return those that the replies list."""
        listed = list[str]()
        good = [word for word in words if action == "forgotten" or is_acceptable(action, word)]
        for start in range(0, len(good), _WORDS_PER_CALL):
            reply = self._call(
                "profile", action=action, words=good[start : start + _WORDS_PER_CALL]
            )
            listed += reply.get("words", ())
        if len(good) < len(words):
            with _as_input_error():
                check_words(action, words)
        return listed

    def export_profile(self, path: PathLike) -> None:
        """Write the profile as JSON."""
        reply = self._call("profile", action="export")
        lists = {k: reply[k] for k in ("lines", *_LISTS) if reply[k] or k not in _LATER_LISTS}
        document = {"foreword_profile": EXPORT_FORMAT if lists.keys() & _LATER_LISTS else 1} | lists
        write_whole(Path(path), [json.dumps(document, ensure_ascii=False, indent=1).encode()])

    def import_profile(self, path: PathLike) -> None:
        """Add what `export_profile` wrote to this profile."""
        document = _read_export(Path(path))
        for text in _batches(document["lines"]):
            self._call("learn", text=text, verbatim=True)
        for name, action in _LISTS.items():
            self._change(action, document[name])

    def delete_profile(self) -> None:
        """Remove the profile's file. The Predictor goes on with an empty profile."""
        self._call("profile", action="delete")


def _suggestion(fields: api.Reply, cut: int) -> Suggestion:
    return Suggestion(**fields | {name: cut + fields[name] for name in ("start", "end")})


def _key_presses(keys: Sequence[str | Mapping[str, float]]) -> dict[str, Any]:
    """Return the fields of a request for key presses."""
    try:
        presses = [dict.fromkeys(e, 1.0) if isinstance(e, str) else {**e} for e in keys]
        characters = [_valid_tail("".join(each), LONGEST_TEXT) for each in presses]
        weights = [float(weight) for each in presses for weight in each.values()]
        if any(len(character) != 1 for each in presses for character in each):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            "each of 'keys' must be a string of characters, or a dict of them and their weights"
        ) from None
    return {"keys": characters, "weights": weights} if presses else {}


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.code != "bad_request":
            raise
        raise InputError(error.message) from None


def _check_profile(name: str | None) -> None:
    with _as_input_error():
        api.check({"v": api.VERSION, "op": "learn", "text": "", "profile": name})
    _valid_tail(name or "", api.MAX_NAME)


def _valid_tail(text: str, most: int) -> str:
    """Return the last `most` characters of a string, which must be valid Unicode."""
    if not isinstance(text, str):
        raise InputError(f"expected a string, not {type(text).__name__}")
    try:
        return text[-most:].encode().decode()
    except UnicodeEncodeError:
        raise InputError("the text is not valid Unicode: it has half of a surrogate pair") from None


def _word_list(words: Iterable[str]) -> list[str]:
    """List words without blank entries, outer spaces or a BOM, so an open file can be passed."""
    given = [words] if isinstance(words, str) or not isinstance(words, Iterable) else words
    stripped = (_valid_tail(each, LONGEST_TEXT).removeprefix("\ufeff").strip() for each in given)
    return [*filter(None, stripped)]


def _read_export(path: Path) -> dict[str, list[str]]:
    """Read an exported profile and check all of it, so that a bad file changes nothing."""
    with naming(path, "read"):
        data = path.read_bytes()
    try:
        document = json.loads(data)
        if (version := document["foreword_profile"]) > EXPORT_FORMAT:
            raise InputError(f"it is of format {version}, which needs a later release")
        document = {name: [] for name in _LATER_LISTS} | document
        for name in "lines", *_LISTS:
            if type(document[name]) is not list or any(
                _valid_tail(each, LONGEST_TEXT) != each for each in document[name]
            ):
                raise ValueError
        lists = {name: _word_list(document[name]) for name in _LISTS}
        lists["phrase"] = document["phrase"]
        with _as_input_error():
            for name, action in _LISTS.items():
                check_words(action, lists[name])
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not JSON: {error}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path}: is not a profile that export_profile wrote") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return lists | {"lines": document["lines"]}


def _batches(lines: list[str]) -> Iterator[str]:
    start, size = 0, 0
    for i, line in enumerate(lines):
        if size + len(line) > LONGEST_TEXT:
            yield "\n".join(lines[start:i])
            start, size = i, 0
        size += len(line) + 1
    yield "\n".join(lines[start:])
