"""Lists what programs may rely on: names, arguments, commands and flags.

`python tests/surface.py` prints the list of the installed release.
"""

import inspect

import foreword
from foreword.engine import cli


def _parameters(label, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind == each.KEYWORD_ONLY else place
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{label}({where}: {each.name}{default})"


def python_names():
    for name in foreword.__all__:
        kind = getattr(foreword, name)
        yield name
        yield from (f"{name}.{field}" for field in getattr(kind, "__dataclass_fields__", ()))
        if issubclass(kind, Exception):
            yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:])
            continue
        for member, value in inspect.getmembers(kind):
            if not member.startswith("_") or (member == "__init__" and name != "Predictor"):
                yield f"{name}.{member}"
                if inspect.isfunction(value) or inspect.ismethod(value):
                    yield from _parameters(f"{name}.{member}", value)


def flags():
    for command, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"foreword {command} {flag} takes {action.nargs}, default {action.default}"
                yield from (f"foreword {command} {flag} {each}" for each in action.choices or ())


if __name__ == "__main__":
    print(*python_names(), *flags(), sep="\n")
