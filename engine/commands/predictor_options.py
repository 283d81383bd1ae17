"""The flags that say which `Predictor` a command opens."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from foreword.engine.commands.options import Arguments, Parser, path

if TYPE_CHECKING:
    from foreword.engine.suggest.predictor import Predictor


def add(parser: Parser, state: str = "your own data folder", profile: str = "default") -> None:
    """Add the flags. `state` tells `--help` what is used without `--state`."""
    add = parser.add_argument
    add("--state", type=path, metavar="DIR", help=f"where profiles are kept (default: {state})")
    add("--profile", default=profile, metavar="NAME", help="whose words (default: %(default)s)")
    add("--language", metavar="CODES", help="the starter's languages, such as de or de,en")
    summary = "add a frozen transformer, from a folder or downloaded from Hugging Face"
    add("--pretrained", metavar="NAME", help=summary)


def state_folder(args: Arguments) -> Path:
    """Return `--state`, or else the user's data folder. Editors pass a `~` on unexpanded."""
    from platformdirs import user_data_dir

    return Path(os.path.expanduser(args.state or user_data_dir("foreword", appauthor=False)))


def open_predictor(args: Arguments) -> "Predictor":
    from foreword.engine.suggest.predictor import Predictor

    chosen = {"profile": args.profile, "language": args.language, "pretrained": args.pretrained}
    return Predictor.open(state_folder(args), **chosen)
