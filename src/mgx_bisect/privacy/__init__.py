"""The one place that finds secrets and this machine's paths, and removes them from text."""

from mgx_bisect.privacy.paths import LocalPaths
from mgx_bisect.privacy.secrets import (
    HIDDEN,
    is_code,
    named_values,
    secret_kind,
    secret_values,
    variable_secret_kind,
    without_secrets,
    without_values,
)

__all__ = [
    "HIDDEN",
    "LocalPaths",
    "is_code",
    "named_values",
    "secret_kind",
    "secret_values",
    "variable_secret_kind",
    "without_secrets",
    "without_values",
]
