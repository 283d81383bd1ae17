"""The subcommands of `foreword`. Each module's `add` puts its own on the parser.

They import numerical libraries only once they run: numba is too slow for `--help` to wait for.
"""
