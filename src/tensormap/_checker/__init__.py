"""Check, while tasks run, that they keep to the marks on their arguments."""

from tensormap._checker.checker import Checker, CheckError

__all__ = ["CheckError", "Checker"]
