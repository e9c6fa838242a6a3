"""Finds the commit that broke MIGraphX. Only the names in `__all__` are public."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from mgx_bisect.errors import BadInputError, BrokenEnvironmentError, Error
from mgx_bisect.released import OldPaths

if TYPE_CHECKING:
    from mgx_bisect.api import (
        explain_culprit,
        find_culprit,
        load_case,
        make_report,
        read_result,
        reduce_case,
        reduce_run,
        replay,
    )
    from mgx_bisect.result import Result

__all__ = ["BadInputError", "BrokenEnvironmentError", "Error", "Result"]
__all__ += ["find_culprit", "load_case", "read_result", "replay"]
__all__ += ["explain_culprit", "make_report", "reduce_case", "reduce_run"]

sys.meta_path.insert(0, OldPaths())


def __getattr__(name: str) -> object:
    """Loads the API on first use, so that `--help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mgx_bisect.api"), name)
