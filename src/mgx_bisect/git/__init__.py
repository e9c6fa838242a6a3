"""All access to git."""

from mgx_bisect.git.checkout import Checkout, Patch
from mgx_bisect.git.command import GitError, without_credentials
from mgx_bisect.git.repository import UPSTREAM, Commit, Repository, import_history, reach

__all__ = [
    "UPSTREAM",
    "Checkout",
    "Commit",
    "GitError",
    "Patch",
    "Repository",
    "import_history",
    "reach",
    "without_credentials",
]
