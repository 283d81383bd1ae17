"""Patterns for common log formats. They match a shape: a record with \\0 for each value."""

import re

Span = tuple[int, int]

HOLE = "\0"
"""Marks a value's place in a shape. No record has this character."""

_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_TIME_WORD = rf"(?:{_MONTH}|Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M|UTC|GMT|[A-Z]{{1,2}}[SD]T(?= \0))\b"
SEVERE = "warn|warning|err|error|severe|crit|critical|alert|emerg|fatal|panic"
_LEVEL = f"{SEVERE}|trace|debug|dbg|info|inf|wrn|notice|verbose|fine"
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"
_UNIT = "[KMGTk]i?[Bb]|B|bytes?|[mµun]?s|sec|seconds?|min|minutes?|hours?|days?"
_HOST = rf"(?:{_MONTH}) +\0 \0 (?!\S*:)(\S+)(?= )|^\0 ([\w.-]+)(?= [^\s\[]+\[\0\]:)"

TOKEN = re.compile(r"\0|[^\W\d]\w*(?:[.'$-][^\W\d]\w*)*")
is_time_word = re.compile(_TIME_WORD).fullmatch
is_alarming = re.compile(
    rf"{SEVERE}|fail(?:ed|ure)?|denied|refused|rejected|timeout|aborted|killed|crashed|unhealthy",
    re.IGNORECASE,
).fullmatch
"""Whether a word is one that should not pass as just another value."""

HEADER = re.compile(
    rf"""(?: {_HOST.replace(" ", "[ ]")} | {_BRACKETS} | [^\w"'] | {_TIME_WORD.replace(" ", "[ ]")}
          | (?:[A-Z_]++[ ]){{0,3}} (?:{_LEVEL.upper()})\b | [A-Z](?=[ \0/])
          | (?i:{_LEVEL})(?=[ ]{{2}}|[:|\]]) | [\w.]++(?=\||:\0\])
          | \w++(?:\.\w++){{2,}}+(?=[ ]) )*+
        (?: [\w.$()\[\]\0-]++: (?=[ ]) )?""",
    re.VERBOSE,
)
"""What comes before a message: times, a host, a level, a thread, and the name of a program."""
IN_HEADER = re.compile(rf"{_BRACKETS}|\b(?:[A-Z]|(?i:{_LEVEL}))\b|(?<=\w)\(\w+\)")
"""Matches the words of a header that count as values, such as a level or a thread's name."""
HOST = re.compile(_HOST)
LAST_PHRASE = re.compile(r"\[[^\[\] ]*+ [^\[\]]*+\]\s*$")
"""Matches a last phrase in brackets, which is the message of a line that is all header."""

VALUES = re.compile(
    rf"""(?<=[^\s=!<>]=) [\w.$-]+ | (?<=\s=\s) [\w.$-]++ (?!\s?=)
       | \b (?: (?i:true|false|null|nil|none|nan) | [a-f]{{6,}} | [A-F]{{6,}} ) \b
       | \b (?: {_TIME_WORD.replace(" ", "[ ]")} | (?:{_LEVEL.upper()})\b | https?(?=:\0) )
       | (?<=[ ]) [a-z][\w.-]*+ : [a-z]++ (?<!:true|:null) (?<!:false) (?=[ ]\0|$)
       | (?:(?<=\0)|(?<=\0[ ])) (?:{_UNIT}) \b
       | (?<=\w) \( [^()\s]* \) | \( [^()\s]* \) | \[ [^\[\]\s]* \] | < [^<>\s]* >""",
    re.VERBOSE,
)
"""Words that are values: after an equals sign, constants, pairs, units, lone bracketed words."""
QUOTED = re.compile(r""""[^"]*"|(?<!\w)'[^']*'(?!\w)""")
is_prose = re.compile(r"""["'][^\W\d]+(?:[,:]? [^\W\d]+){3}""").match
is_name = re.compile(r"(?!.*(?:Exception|Error)$)[\w$-]+(?:\.[\w$-]+)+").fullmatch
"""Whether a word is a dotted name, as of a host, a file or a class. An exception's is not one."""

is_json = re.compile(r"""[^{"]*\{\s*"[^"]+"\s*:""").match
JSON_FIELD = re.compile(
    r""""([^"]*)"\s*:\s*(?:\{\s*"stringValue"\s*:\s*)?("[^"]*"|\[[^\[\]{]*\]|[^\s,{}\[\]]*)"""
)
LOGFMT_FIELD = re.compile(r"""(?<!\S)([\w.-]+)=("[^"]*"|\S*)""")
_MESSAGE_KEYS = (
    "@mt|MessageTemplate",
    "@?(?:msg|message|event|log|text)|short_message|@m|RenderedMessage|textPayload",
    "body|full_message",
)
MESSAGE_KEYS = [re.compile(each, re.IGNORECASE).fullmatch for each in _MESSAGE_KEYS]
"""A record's message is under the first of these sorts of key that it has."""
is_error_key = re.compile(
    r"err|error|exception|exc_info|stack|stack_?trace|@x|exception\.(?:message|stacktrace)",
    re.IGNORECASE,
).fullmatch
is_level_key = re.compile("level|lvl|severity(?:_?text)?|log.level|@l", re.IGNORECASE).fullmatch

FRAME = re.compile(r"""\sat\s+([^\s(]+)(?=\s?\(|$)|\sFile "[^"]*", line \0(?:, in (\S+))?""")
"""A frame of a stack trace, with its function's name."""

_WRITER = re.compile(
    r"""\[(?:\d{1,7}|[A-Za-z][\w.-]*[- ]\d{1,7})\]|\b\d+#\d+:"""
    r"""|\b(?:[pt]id|thread(?:_?(?:id|name))?)"?[=:] ?"?[\w.-]+""",
    re.IGNORECASE,
)


def writer_of(record: str) -> str:
    """Return the processes and threads that a record names near its start."""
    return " ".join(_WRITER.findall(record, 0, 300))
