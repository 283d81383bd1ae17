"""Detects text that might be a password, a PIN, or a card or phone number, so it is not kept.

The judgement is made on a whole run of text between spaces, since a password's symbols cut it into
words that each look harmless.
"""

from collections.abc import Callable

import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.words import GAP, PICTURE, PIECE, UNSPACED

SHORTEST = 6
"""The fewest characters in a password."""
USES, SETTINGS = 3, 2
"""A term is taken for a word once it has had so many uses, between so many different neighbours."""
_MAX_TERMS = 10_000

_IN_RUN = rf"[^\s{GAP}{UNSPACED}{PICTURE}\u3000-\u303f\uff01\uff0c\uff1a\uff1b\uff1f]"
_NON_PROSE = r"[\d!#$%&*+<=>@\\^|~§¤\p{Sc}]"
"""Digits, and the symbols that prose does not have between letters."""
_RUN = regex.compile(rf"(?<!{_IN_RUN})(?={_IN_RUN}*?{_NON_PROSE}){_IN_RUN}++", regex.V1)
_non_prose = regex.compile(_NON_PROSE).search
_digits = regex.compile(r"\d").findall
_letter = regex.compile(r"\p{L}").search
_OPENING, _CLOSING = "\"'\u2018“„«([{<¿¡*_~`", "\"'\u2019”»)]}>.,;:?…*_~`"
_BITS = "|".join(str(1 << n) for n in range(4, 14)) + "|192|224|384"
_SIZED = regex.compile(rf"\p{{L}}{{1,6}}(?:\d\d_|-)?(?:{_BITS})|\p{{L}}\d{{3}}").fullmatch
"""A name with a size in bits, such as base64, or a model number, such as H264."""
_ADDRESS = r"[@#]\p{L}\w*|[\w.+\-]+@[\w\-]+(?:\.[\w\-]+)*\.\p{L}{2,}"
_is_address = regex.compile(rf"{_ADDRESS}|\p{{L}}+(?:\+\+|#)").fullmatch
_TERM = r"(?=.*\p{L})(?:\p{L}{1,12}-?)?\d{1,5}(?:[._]\d\d?)?\p{L}{0,3}"
_is_term = regex.compile(rf"{_TERM}|{_ADDRESS}").fullmatch
"""Such as python3, 1080p or an address. A weak password looks the same."""


def is_secret(run: str) -> bool:
    """Return whether a word, or a run of text without spaces, might be a secret."""
    if run.isalpha():
        return False
    run = run.lstrip(_OPENING).rstrip(_CLOSING)
    if digits := len(_digits(run)):
        return not _SIZED(run) and (digits >= 3 or len(run) >= SHORTEST)
    core = run.rstrip("!" + _CLOSING).removesuffix("'s")
    suspicious = len(core) >= SHORTEST and bool(_non_prose(core) and _letter(core))
    return suspicious and not _is_address(core)


def without_secrets(text: str, is_word: Callable[[str, tuple[str, ...]], bool]) -> str:
    """Replace secrets with `GAP`. `is_word` may exempt a term, given its key and neighbours."""

    def judged(found: regex.Match[str]) -> str:
        run = found[0]
        if not _letter(run):  # Such as a time or a price, whose short numbers are harmless.
            return PIECE.sub(lambda piece: GAP if is_secret(piece[0]) else piece[0], run)
        if not is_secret(run):
            return run
        core = run.lstrip(_OPENING).rstrip(_CLOSING)
        if _is_term(core):
            before = text[max(found.start() - 32, 0) : found.start()].split()[-1:]
            after = text[found.end() : found.end() + 32].split()[:1]
            if is_word(words.key(core), (*before, "", *after)):
                return run
        return run.replace(core, GAP, 1)

    return _RUN.sub(judged, text) if _non_prose(text) else text


class Terms:
    """Counts the uses of terms that might be passwords. None of this is stored."""

    def __init__(self) -> None:
        self._uses: dict[str, tuple[int, set[tuple[str, ...]]]] = {}

    def use(self, key: str, neighbours: tuple[str, ...]) -> bool:
        """Count a use, and return whether the term is now taken for a word."""
        uses, settings = self._uses.pop(key, (0, set()))
        if len(settings) < SETTINGS:
            settings.add(neighbours)
        self._uses[key] = uses + 1, settings
        if len(self._uses) > _MAX_TERMS:
            del self._uses[next(iter(self._uses))]
        return uses + 1 >= USES and len(settings) >= SETTINGS
