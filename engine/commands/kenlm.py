"""The commands for KenLM's models: `convert` and `merge`."""

import json
import os
from pathlib import Path

from foreword.engine.commands import options
from foreword.engine.commands.options import MODEL, Arguments, NewCommand, path
from foreword.engine.config.loader import arpa_source
from foreword.engine.text.reader import Source, printable
from foreword.protocol.errors import InputError
from foreword.protocol.lines import single_lines


def add(new: NewCommand) -> None:
    parser = new("convert", convert, "turn an ARPA file into one that opens at once")
    parser.add_argument("arpa", type=path, metavar="ARPA")
    parser.add_argument("target", type=path, metavar="FILE")
    options.add_encoding(parser)

    parser = new("merge", merge, "mix several models, with weights fitted on a text")
    add = parser.add_argument
    add("models", nargs="+", type=path, metavar="MODEL", help=MODEL)
    add("--fit", required=True, type=path, metavar="FILE", help="text that none of them has learnt")
    add("--save", required=True, type=path, metavar="DIR", help="where the new state goes")
    add("--json", action="store_true")
    options.add_encoding(parser)


def convert(args: Arguments) -> None:
    options.check_paths([args.arpa], [args.target], [])
    source = arpa_source(args.arpa, args.encoding)

    from foreword.engine.experts.arpa_reader import read_arpa
    from foreword.engine.experts.mapped import write_mapped
    from foreword.engine.storage.mapped_head import is_mapped

    if is_mapped(args.arpa):
        raise InputError(f"{args.arpa}: has been converted already")
    write_mapped(read_arpa(source), Path(args.target))


def merge(args: Arguments) -> None:
    (source := Source(args.fit, args.encoding)).check()

    from foreword.engine.config.settings import part_names
    from foreword.engine.model import Model
    from foreword.engine.storage.directory import holds_state

    if os.path.isdir(args.save) and holds_state(Path(args.save)):
        raise InputError(f"{args.save}: holds a state already")
    model = Model(args.models, encoding=args.encoding)
    figures = model._fit(single_lines(source))
    model.save(args.save)
    parts = [figures["experts"][name] for name in part_names(len(args.models))]
    rows = [{"model": name} | each for name, each in zip(args.models, parts, strict=True)]
    if args.json:
        print(json.dumps({"perplexity": figures["perplexity"], "models": rows}))
        return
    print("perplexity  weight  model")
    for row in *rows, {"model": "the mixture, as it was fitted", "weight": 1} | figures:
        print(f"{row['perplexity']:10.2f}  {row['weight']:6.3f}  {printable(str(row['model']))}")
