"""A stranger's code runs in a container with no network, unless the user consents to more."""

from mgx_bisect.errors import MissingFlagError
from mgx_bisect.forms.selected import FILE_NAME, SelectedCase
from mgx_bisect.intake.inputs.scripts import PACKAGES
from mgx_bisect.options import Settings
from mgx_bisect.text import plain


def require_trust(case: SelectedCase, settings: Settings) -> None:
    """Call this before a case runs outside a container, or builds with a command of its own."""
    if case.untrusted and not settings.trust:
        raise MissingFlagError(
            f"{case.name} came from a stranger's report. Run in this way, it could reach "
            f"your files and your network. Read it in {case.base}. To trust it for good, "
            f"delete the key 'untrusted' from its {FILE_NAME}.",
            "--trust",
            meaning="to run it on this machine all the same",
        )


def require_known_packages(case: SelectedCase, settings: Settings) -> None:
    """A package may run code as it is installed, which needs the network."""
    if not case.untrusted or settings.trust:
        return
    if others := sorted(set(case.form.pip_requirements()) - set(PACKAGES.values())):
        raise MissingFlagError(
            f"{case.name} came from a stranger's report, and has pip install "
            f"{plain(', '.join(others))}, with the network.",
            "--trust",
            meaning="to install that all the same",
        )
