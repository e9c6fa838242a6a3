"""Probes on several hosts, through Dask. The search and the store stay with the client."""

from importlib.metadata import version
from importlib.util import find_spec

from mgx_bisect.errors import BrokenEnvironmentError

VERSION = version("mgx-bisect")

if not find_spec("distributed"):
    raise BrokenEnvironmentError(
        "Working on several hosts needs Dask, which is not installed. In mgx-bisect's checkout and "
        "environment, run: pip install '.[cluster]'  (or: pip install 'distributed>=2025.5')"
    )
