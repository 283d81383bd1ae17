"""Finds secrets by what announces them, such as `password:` or the name of their file."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import regex

from foreword.engine.suggest.words import GAP

_LONG_LABELS = (
    "pass(?:word|wd|phrase|code|wort)|kennwort|wachtwoord|contrase[ñn]a|mot de passe|palavra-passe"
    "|lösenord|adgangskode|passord|salasana|jelszó|kata sandi|mật khẩu|κωδικός|пароль"
    "|密码|密碼|口令|パスワード|暗証番号|비밀번호|كلمة (?:المرور|السر)|رمز عبور|סיסמה|पासवर्ड"
    "|(?:api|access|secret|private|wi-?fi|wpa|licen[cs]e|recovery|encryption)[ _-]?key"
    "|(?:seed|recovery) phrase"
)
_SHORT_LABELS = "pwd?|mdp|senha|hasło|heslo|şifre|비번"
_LABEL = rf"(?:{_LONG_LABELS}|(?<!\p{{L}})(?:{_SHORT_LABELS})(?!\p{{L}}))"
"""Words for a password. The long ones may end a compound, as in dbPassword."""
_VAGUE_LABEL = r"(?<!\p{L})(?:pass|pin|psk|otp|secret|token)"
"""Labels that have other meanings too. They hide one word, and only after a colon or the like."""
_SIGN = r"""["'*_`\]]*+[ \t]*+(?:=>|->|[:=：]++| [-–—] )[*_]*+[ \t]*+"""
_WORDS = r"(?: [^\s.,;:!?=]++)"
_VERB = (
    r"(?:(?: (?:for|of|to|on|für|de|du|para|от|для)(?:WORDS){1,4}?)?"
    r" (?:is|was|will be|ist|lautet|est|es|è|é|är|er)|'s| to|是|为|は|는|은)"
).replace("WORDS", _WORDS)
_NO_VALUE = (
    "a|an|the|not|no|too|very|so|in|on|at|my|your|wrong|incorrect|invalid|required|missing|expired"
    "|changed|reset|stored|sent|weak|strong|being|about|nicht|zu|falsch"
)
"""Words that, after "the password is", describe the password and are not it."""
_LABELLED = regex.compile(
    rf"{_LABEL}s?{_WORDS}{{0,4}}?{_SIGN}(?P<value>(?:(?!\. (?-i:\p{{Lu}})).)*+)"
    rf"""|{_VAGUE_LABEL}{_SIGN}(?P<value>"[^"]*"|'[^']*'|(?:[).,;。]*+[^\s).,;。]++)++)"""
    rf"|{_LABEL}{_VERB}(?P<value>\s*$)"
    r"|\b(?:мой|наш|твой|ваш|новый) пароль (?:(?:от|для) \S+ )?+"
    r"(?!(?:не|был|слишком|уже|в|на|и)\b)(?P<value>[^\s.,;!?]++)"
    r"|--(?:password|passphrase|token)[ \t]++(?P<value>[^\s-]\S*)"
    rf"|{_LABEL}{_VERB}(?:(?<![a-zèé])| )(?: ?(?:now|still|just|simply) )?+ ?+"
    rf"(?!(?:{_NO_VALUE})(?![\w-]))"
    r"(?P<value>(?:(?![.,;!?](?:\s|$))[^。，])++)",
    regex.IGNORECASE,
)
_has_label = regex.compile(rf"{_LONG_LABELS}|{_SHORT_LABELS}|{_VAGUE_LABEL}").search
_is_heading = regex.compile(rf"[\W_]*(?:\w+ )?{_LABEL}s[\W_]*", regex.IGNORECASE).fullmatch
_opens_key = regex.compile(r"-----BEGIN [A-Z ]*(?:PRIVATE KEY|MESSAGE)").search

_is_secret_suffix = regex.compile(r"\.(?:age|asc|enc|env|gpg|kdbx|key|pem|pgp|vault)").fullmatch
_is_secret_name = regex.compile(
    r"\.(?:env|envrc|authinfo|netrc|npmrc|pgpass|pypirc)\b|kubectl-edit-"
    rf"|(?:.*[\W_])?(?:{_LONG_LABELS}|secret|credential|logins)s?(?:\.|$)",
    regex.IGNORECASE,
).match
_in_secret_folder = regex.compile(
    r"^/(?:dev/shm|run|tmp/\d+)/|/(?:(?:pass|passage)\.[^/]+|gopass-[^/]+|sops\d+|passwords|secrets"
    r"|\.(?:ansible|aws|gnupg|passage|password-store|ssh))/",
    regex.IGNORECASE,
).search
"""Where keys are kept, and where password managers put a decrypted copy to be edited."""


def is_secret_file(path: str) -> bool:
    """Return whether a file is, by its absolute path, encrypted or made for keeping secrets."""
    if path.startswith("/run/media/"):  # That is where drives are mounted.
        path = path.removeprefix("/run")
    name = PurePosixPath(path).name.strip("~#").lower()
    encrypted = any(map(_is_secret_suffix, PurePosixPath(name).suffixes))
    return encrypted or bool(_is_secret_name(name) or _in_secret_folder(path))


def without_labelled(lines: Iterable[str]) -> Iterator[str]:
    """Yield lines with `GAP` for what follows a label, a heading or the start of a private key."""
    lines = _without_keys(lines)
    for line in lines:
        if not _has_label(line.lower()):
            yield line
        else:
            yield _LABELLED.sub(_hide_value, line)
            if (is_list := bool(_is_heading(line))) or _awaits_value(line):
                yield from _hide_next(lines, is_list)


def _without_keys(lines: Iterable[str]) -> Iterator[str]:
    """Yield `GAP` for each line of a private key or an encrypted message, and the rest as it is."""
    in_key = False
    for line in lines:
        in_key = in_key or bool(_opens_key(line))
        yield GAP if in_key else line
        in_key = in_key and "-----END" not in line


def _hide_value(found: regex.Match[str]) -> str:
    return found.string[found.start() : found.start("value")] + GAP * bool(found["value"].strip())


def _hide_next(lines: Iterator[str], whole_paragraph: bool) -> Iterator[str]:
    """Take lines up to the first that has text, or to the end of its paragraph, and hide them."""
    begun = False
    for line in lines:
        has_text = bool(line.strip())
        yield GAP if has_text else line
        if (begun and not has_text) or (
            has_text and not whole_paragraph and not _awaits_value(line)
        ):
            return
        begun |= has_text


def _awaits_value(line: str) -> bool:
    """Return whether a line ends in a label, or in YAML's sign for text on the next line."""
    return any(not each["value"].strip("|> \r") for each in _LABELLED.finditer(line))
