"""`python -m foreword` is the `foreword` command."""

from foreword.engine.cli import main

raise SystemExit(main())
