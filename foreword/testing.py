"""The contract tests for an expert, which the built-in ones pass too. `check_expert` is public."""

from foreword.workers.contract import check_expert

__all__ = ["check_expert"]
