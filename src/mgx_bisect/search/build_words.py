"""What was built for a probe, in the same words wherever it is shown."""

from mgx_bisect.bisect.observations import KERNELS, BuildKind, Observation
from mgx_bisect.store.result import Probe
from mgx_bisect.text import count


def build_words(probe: Observation | Probe) -> list[str]:
    """Phrases, to be joined by commas."""
    words = []
    if KERNELS in probe.facts.items():
        words.append("kernels skipped")
    if probe.build:
        words.append("slice" if probe.build == BuildKind.SLICE else f"{probe.build} build")
    elif not (probe.exact or words):
        words.append("partial build")
    if probe.fallback:
        words[-1] += f" since {probe.fallback.rstrip('.')}"
    if probe.compiled is not None:
        words.append(f"{count(probe.compiled, 'source')} compiled")
    return words
