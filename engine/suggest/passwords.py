"""Detects text that might be a password, a PIN, or a card or phone number, so it is not kept.

Looks are judged on a whole run of text between spaces, since a password's symbols cut it into words
that each look harmless.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.secret_labels import without_labelled
from foreword.engine.suggest.words import GAP, PICTURE, PIECE, UNSPACED

SHORTEST = 6
"""The fewest characters in a password."""

_IN_RUN = rf"[^\s{GAP}{UNSPACED}{PICTURE}\u3000-\u303f\uff01\uff0c\uff1a\uff1b\uff1f]"
_NON_PROSE = r"[\d!#$%&*+<=>@\\^|~§¤\p{Sc}]"
"""Digits, and the symbols that prose does not have between letters."""
_RUN = regex.compile(rf"(?<!{_IN_RUN})(?={_IN_RUN}*?{_NON_PROSE}){_IN_RUN}++", regex.V1)
_non_prose = regex.compile(_NON_PROSE).search
_digits = regex.compile(r"\d").findall
_letter = regex.compile(r"\p{L}").search
_OPENING, _CLOSING = "\"'\u2018“„«([{<¿¡*_~`", "\"'\u2019”»)]}>.,;:?…*_~`"
_SIZED = (
    "aarch aes amd arm base bfloat blake chacha complex crc es fat float fp hs int ppc riscv rs "
    "rsa sha sha3 uint utf win x86 x86_"
)
"""Names that go with a size in bits, as in base64."""
_VERSIONED = (
    "android angular base bootstrap boto bzip centos covid css cuda dagger debian directx fedora "
    "gcc gpt html http https ios ipad iphone ipv java jdk jinja junit latin llama macos mpeg mysql "
    "node oauth office opengl openssl pcie perl php pixel playstation postgres psycopg pyqt python "
    "rails rhel ruby scala socks sqlite ssl swift tls ubuntu urllib usb utf wifi win windows wpa "
    "xbox"
)
"""Names that go with a version, as in python3. Any other word with a number may be a password."""
_UNITS = "st nd rd th s p k px fps dpi rpm [kmgt]?(?:b|hz|bps) [kcm]?m [km]?g ml ms mph kcal [ap]m"
_UNITS += " secs? mins? hrs? hours? days? wks? yrs? lbs? oz ft kph mcg mm"
is_term = regex.compile(
    rf"(?:{'|'.join(_SIZED.split())})-?(?:16|32|64|128|192|224|256|384|512|1024|2048|4096)"
    rf"|(?:{'|'.join(_VERSIONED.split())})-?v?[12]?\d(?:\.\d\d?){{0,2}}[a-z]?"
    rf"|(?:\d{{1,4}}|\d\d?[.:]\d\d?)(?:{'|'.join(_UNITS.split())})"
    r"|\p{L}{3,}\*(?:in|innen)|\p{L}\d{3}|log4j2?|word2vec|seq2seq|base58|base85|ed25519|iso-?8601|iso-?8859(?:-\d\d?)?",
    regex.IGNORECASE,
).fullmatch
"""Whether a word with digits is in public use, such as sha256, python3 or 1080p."""
_TIME = r"(?:[01]?\d|2[0-4])(?::[0-5]\d){0,2}(?:[ap]\.?m|h(?:[0-5]\d)?|(?:\.[0-5]\d)?uhr)?"
_COUNTED = (
    "(?:second|minute|hour|day|night|week|month|year|mile|foot|inch|page|star|piece)s?(?:-old|-long)?"
    "|(?:jähr|täg|stünd|minüt|wöch|monat)ig\\p{L}*|[а-я]{1,3}|летн[а-я]+"
)
"""What follows a number and a hyphen, as in a 5-year-old."""
_AMOUNT = r"\d{1,3}(?:[,.]\d{3})*(?:[.,]\d\d?)?"
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d"
_is_quantity = regex.compile(
    rf"{_TIME}(?:[-–]{_TIME})?(?<!^\d+)|\d\d?[-–/:.,]\d\d?|\d{{1,3}}[.,]\d\d?|\d{{1,3}}(?:,\d{{3}})+"
    rf"|\p{{Sc}}(?:{_AMOUNT}|\d{{4,6}}(?:[.,]\d\d)?)[km]?|{_AMOUNT}(?:\p{{Sc}}|%|°[CF]?)"
    rf"|\d{{1,4}}-(?:{_COUNTED})|{_DAY}[-/.]{_DAY}[-/.](?:{_YEAR}|\d\d)|{_YEAR}-\d\d-\d\d",
    regex.IGNORECASE,
).fullmatch
"""Whether a run is a time, a date, a price or the like."""
_is_ordinary_number = regex.compile(rf"\d{{3}}|{_YEAR}|[1-9]\d?000").fullmatch
_CODE = (
    r"\b(?:pins?|cv[vc]2?|csc|otp|tan|ssn|card|account|combination|passcode|security|verification"
    r"|(?:un|pad)?lock|safe|c[oó]d(?:e|igo|ice)s?|geheim(?:zahl|nummer)|clave|код\w*|пин)\b"
    r"|密码|验证码|暗証"
)
_names_code = regex.compile(_CODE, regex.IGNORECASE).search
_GROUPS = regex.compile(r"(?<![\w.,:/-])\d{1,2}(?: \d{1,2}\b(?![.,:/-]\d))++")
"""Short numbers with spaces between them, each of which is harmless alone."""
_CALL = regex.compile(
    r"\b(?:call\w*|dial\w*|ring|phone|ruf\w*|wähl\w*|appel\w*|llam\w*|chiam\w*|\w*звон\w*)"
    r"(?: \p{L}{1,3})? (?=(?:9[19]{2}|11\d|000|10[0-3])\b(?!\W{1,3}\d))",
    regex.IGNORECASE,
)
"""What comes before an emergency number that is to be called."""
_is_code_near = regex.compile(
    _CODE + r"|\d{3}[ ().-]{1,3}\d\d|\d\d[ ().-]{1,3}(?!(?:19|20)\d\d\b)\d{3}",
    regex.IGNORECASE,
).search
"""Whether a line names a code, or has digits in groups, so that none of its numbers is ordinary."""
_MARKUP = regex.compile(r"^(?:<[a-z]{1,8}>)+|</[a-z]{1,8}>")
_is_email = regex.compile(r"[\w.+\-]+@[\w\-]+(?:\.[\w\-]+)*\.\p{L}{2,}").fullmatch
_is_tag = regex.compile(r"[@#]\p{L}\w*|\p{L}+(?:\+\+|#)").fullmatch


def _never(key: str) -> bool:
    return False


def is_secret(run: str) -> bool:
    """Return whether a word, or a run of text without spaces, might be a secret."""
    if run.isalpha():
        return False
    run = _MARKUP.sub("", run).lstrip(_OPENING).rstrip(_CLOSING)
    core = run.rstrip("!" + _CLOSING).removesuffix("'s")
    if is_term(core) or _is_email(core) or _is_quantity(core):
        return False
    if digits := len(_digits(run)):
        return digits >= 3 or len(run) >= SHORTEST
    return len(core) >= SHORTEST and bool(_non_prose(core) and _letter(core) and not _is_tag(core))


def screened(lines: Iterable[str], is_wanted: Callable[[str], bool] = _never) -> Iterator[str]:
    """Yield lines with `GAP` for each secret, be it told by its label or by its looks.

    `is_wanted` is given the key of a word that looks like a secret, and may let it pass.
    """

    def judged(run: str, line: str) -> str:
        core = run.lstrip(_OPENING).rstrip(_CLOSING)
        if not is_secret(run) or (_is_ordinary_number(core.rstrip("!")) and not has_code(line)):
            return run
        return run if is_wanted(words.key(core)) else run.replace(core, GAP, 1)

    def judged_run(found: regex.Match[str]) -> str:
        if found.start() in calls(found.string) and len(found[0].rstrip("!" + _CLOSING)) == 3:
            return found[0]
        if _letter(found[0]) or not is_secret(found[0]):
            return judged(found[0], found.string)
        return PIECE.sub(lambda piece: judged(piece[0], found.string), found[0])

    def judged_groups(found: regex.Match[str]) -> str:
        digits = len(_digits(found[0]))
        is_code = digits >= SHORTEST or (digits >= 3 and names_code(found.string))
        return GAP if is_code else found[0]

    has_code, names_code = lru_cache(1)(_is_code_near), lru_cache(1)(_names_code)
    calls = lru_cache(1)(lambda line: {each.end() for each in _CALL.finditer(line)})
    for line in without_labelled(lines):
        if _non_prose(line):
            line = _GROUPS.sub(judged_groups, _RUN.sub(judged_run, line)).replace(GAP * 2, GAP)
        yield line


def without_secrets(text: str, is_wanted: Callable[[str], bool] = _never) -> str:
    """Return a text with `GAP` for each secret. `is_wanted` may let a word pass, by its key."""
    return "\n".join(screened(text.split("\n"), is_wanted))
