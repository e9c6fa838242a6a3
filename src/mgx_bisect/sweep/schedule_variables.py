"""What a scheduled sweep keeps of the present environment, so that it builds the same way."""

import os
import re
from collections.abc import Callable, Collection

from mgx_bisect.errors import BadInputError
from mgx_bisect.privacy import variable_secret_kind
from mgx_bisect.sandbox.host import Host
from mgx_bisect.sweep.settings import WEBHOOK_VARIABLE

# Besides those that the host passes to every build. A `shell` case gets these too.
_HOW_TO_BUILD = re.compile(
    r"(MGX_BISECT|CMAKE|CCACHE|PKG_CONFIG|MIGRAPHX|MIOPEN|HIP|HSA|ROCM|ROCR)_\w+"
    r"|CUDA_VISIBLE_DEVICES|CPPFLAGS|C_INCLUDE_PATH|MAKEFLAGS"
)
# Where this machine and this login have things. A CI runner has its own.
_OF_THIS_MACHINE = re.compile(
    r"PATH|LC_ALL|PYTHONPATH|VIRTUAL_ENV|XDG_(DATA|CACHE)_HOME|MGX_BISECT_HOME|SSL_CERT_(FILE|DIR)"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS_VERIFY)|DASK_\w+|(?i:(https?|no)_proxy)"
)
# The watchdog's mark on a process, and a webhook, of which `schedule` warns by itself.
_NEVER = ("MGX_BISECT_TASK", WEBHOOK_VARIABLE)


def kept_variables(
    also: Collection[str], runs_here: bool, say: Callable[[str], None]
) -> dict[str, str]:
    """One that may hold a secret is left out with a warning, or refused if it is among `also`."""
    for name in also:
        if name not in os.environ or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInputError(f"--keep takes the name of a variable that is set, not '{name}'.")
    of_builds, kept = Host().env, {}
    for name, value in sorted(os.environ.items()):
        if _OF_THIS_MACHINE.fullmatch(name):
            wanted = runs_here
        else:
            wanted = name not in _NEVER and bool(name in of_builds or _HOW_TO_BUILD.fullmatch(name))
        if not (wanted or name in also):
            continue
        if not (objection := _objection(name, value)):
            kept[name] = value
        elif name in also:
            raise BadInputError(f"A schedule cannot keep {name}, which {objection}.")
        else:
            say(f"Warning: the schedule does not keep {name}, which {objection}.")
    return kept


def _objection(name: str, value: str) -> str:
    if not value.replace("\t", " ").isprintable():
        return "has a control character"
    if variable_secret_kind(name, value):
        return "may hold a secret"
    return ""
