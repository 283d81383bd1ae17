"""How grave a log record says that it is."""

import re

LEVELS = "info", "warning", "error", "fatal"
INFO, WARNING, ERROR, FATAL = range(len(LEVELS))

_NAMES = (
    "trace debug dbg fine verbose info inf information notice log default",
    "warn warning wrn",
    "err error severe",
    "fatal ftl crit critical alert emerg emergency panic",
)
_BY_NAME = {name: level for level, names in enumerate(_NAMES) for name in names.split()}
_BY_NUMBER = {"4": WARNING, "3": ERROR, "2": FATAL, "1": FATAL, "0": FATAL}  # Syslog and GELF.
_BY_NUMBER |= {"40": WARNING, "50": ERROR, "60": FATAL}  # Bunyan and pino.
_ANY = "|".join(_BY_NAME)
_find_field = re.compile(
    r"""(?:"(?:(?:log\.?)?level|lvl|severity(?:_?text)?|@l|priority)"\s*:\s*|\b(?:level|lvl)=)"""
    r"""["']?(\w+)""",
    re.IGNORECASE,
).search
_find_word = re.compile(
    rf"\b({_ANY.upper()})\b|\[(?:\w+:)?((?i:{_ANY}))\]|(?:^|: )((?i:{_ANY}))(?: error)?:"
    r"|^([WEF])\d{4} | ([WEF]) \S+ *: |^(Traceback \(most)"
).search
_BY_NAME |= {"w": WARNING, "e": ERROR, "f": FATAL, "traceback (most": ERROR}
_HEADER = 200  # Characters of a text record in which its level is looked for.


def level_of(record: str) -> int:
    """Return a record's level, which is `INFO` if it names none or a lower one."""
    if found := _find_field(record) or _find_word(record, 0, _HEADER):
        name = found[found.lastindex or 0].lower()
        return _BY_NAME.get(name, _BY_NUMBER.get(name, INFO))
    return INFO
