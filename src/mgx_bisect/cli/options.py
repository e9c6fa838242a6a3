"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from typer import BadParameter, Option

from mgx_bisect.cli.asking import asking

Command = Callable[..., None]

CASE_HELP = (
    "A case is a name from `mgx-bisect cases`, a folder with a case.toml, or just the model, "
    "script, diff or C++ file that fails. It may also be a whole bug report, as a file or as the "
    "URL of a GitHub issue."
)
GPU_FORMS = "INDEX|ARCH|virtual[:ARCH]"

Repo = Annotated[
    str | None,
    Option(
        metavar="PATH|URL",
        help="The git repository. A local clone is never changed. [default: MIGraphX's]",
    ),
]
Builder = Annotated[
    Literal["docker", "local"] | None,
    Option(
        help="Build and run in containers (docker), or directly on this machine (local). [default: "
        "docker for a case, local for a command]"
    ),
]
BaseImage = Annotated[
    str | None, Option(metavar="IMAGE", help="Make the build container from this image.")
]
Target = Annotated[
    Literal["host", "gpu"] | None,
    Option(help="Run the case on the CPU (host), or with MIGraphX's GPU target (gpu)."),
]
Rocm = Annotated[
    str | None, Option(metavar="VERSION|debian", help="Build with this ROCm, or with Debian's.")
]
Gpu = Annotated[
    str | None,
    Option(
        metavar=GPU_FORMS,
        help="Use the GPU with this number, any GPU of an architecture such as gfx942, or a "
        "virtual GPU. A virtual GPU needs no hardware: it compiles a model, but computes no "
        "values.",
    ),
]
FullBuild = Annotated[
    bool, Option("--full-build", help="For a virtual GPU, build rocMLIR too, as for a real GPU.")
]
Assertions = Annotated[bool, Option("--assertions", help="Build MIGraphX with assertions.")]
InputDim = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=1,3,8",
        help="Set the shape of a model's input, or the size of a named dimension. 1:4 is a range.",
    ),
]
Fill = Annotated[
    list[str] | None, Option(metavar="NAME=NUMBER", help="Fill a model's input with a value.")
]
GpuArch = Annotated[
    str | None,
    Option(metavar="ARCH", help="Compile kernels for this architecture. [default: the GPU's]"),
]
Patch = Annotated[
    list[str] | None,
    Option(
        metavar="FILE",
        help="Apply this diff before building, for example to repair commits that do not build. A "
        "commit that it does not fit is built without it.",
    ),
]
File = Annotated[
    list[str] | None, Option(metavar="NAME=PATH", help="Use PATH in place of the case's file NAME.")
]
Expect = Annotated[
    str | None,
    Option(
        metavar="REGEX",
        help="Recognise your failure by this text in the output. [default: the case's, else "
        "learned from the bad revision]",
    ),
]
AnyFailure = Annotated[
    bool, Option("--any-failure", help="Count every failure as bad, not only the expected one.")
]
Metric = Annotated[
    str | None, Option(metavar="REGEX", help="Measure the number that this captures in the output.")
]
Timeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="Stop one run of the case after this long. [default: the case's; 3600 for a command]",
    ),
]
Jobs = Annotated[int, Option("--jobs", "-j", min=1, max=64, help="Test this many commits at once.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Build and test on the workers of this Dask scheduler."),
]
Trust = Annotated[
    bool,
    Option("--trust", help="Let a case from a stranger's report run outside a container."),
]
Repro = Annotated[
    int | None, Option(metavar="NUMBER", help="Take this one of a bug report's repros.")
]
Model = Annotated[
    str | None, Option(metavar="PATH|URL", help="The model that the command or the report reads.")
]
Passes = Annotated[str | None, Option(metavar="A,B(ARG)", help="Run these passes on the model.")]
Precision = Annotated[
    Literal["fp32", "fp16", "bf16", "int8", "fp8"] | None,
    Option(help="Quantize the model to this type."),
]
Env = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An environment variable.")]
Arch = Annotated[str | None, Option(metavar="ARCH", help="The GPU that --gpu virtual imitates.")]
Build = Annotated[
    str | None,
    Option(
        metavar="'SHELL COMMAND'",
        help="Build each commit with this, before the command after -- tests it.",
    ),
]
FromLog = Annotated[
    str | None, Option(metavar="FILE", help="Expect the failure that this saved log shows.")
]
Json = Annotated[bool, Option("--json", help="Print only one JSON object on stdout.")]


class _Shared(NamedTuple):
    """The flags that `with_settings` can add. Each sets the field of `Settings` with its name."""

    repo: Repo = None
    builder: Builder = None
    base_image: BaseImage = None
    target: Target = None
    rocm: Rocm = None
    gpu: Gpu = None
    gpu_arch: GpuArch = None
    patch: Patch = None
    file: File = None
    expect: Expect = None
    any_failure: AnyFailure = False
    metric: Metric = None
    timeout: Timeout = None
    full_build: FullBuild = False
    assertions: Assertions = False
    input_dim: InputDim = None
    fill: Fill = None
    trust: Trust = False


SANDBOX = ("builder", "base_image")
BUILD = (*SANDBOX, "target", "rocm", "gpu", "gpu_arch", "patch")
CASE = ("file", "expect", "any_failure", "metric", "timeout")
VARIANT = ("full_build", "assertions", "input_dim", "fill", "trust")


def with_settings(*names: str, last: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Gives a command these flags in place of its `settings` parameter, and `last` after its own.

    `settings` then holds every argument that is a field of `Settings`, shared or not.
    """
    shared = inspect.signature(_Shared).parameters

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        order = [*own, *last]
        at = order.index("settings")
        order[at : at + 1] = names
        parameters = [own.get(name) or shared[name] for name in order]
        signature = inspect.Signature([p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters])

        @functools.wraps(command)
        def call(*args: Any, **keywords: Any) -> None:
            from mgx_bisect.store.result import Settings

            def attempt(arguments: dict[str, Any]) -> None:
                arguments = {**arguments, "settings": Settings.model_validate(given(arguments))}
                command(**{name: value for name, value in arguments.items() if name in own})

            asking(attempt, signature.bind(*args, **keywords).arguments)

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments without those left out."""
    return {name: value for name, value in arguments.items() if value is not None}


def refuse_repeats(args: Sequence[str], *flags: str) -> None:
    """The parser would keep the last value and drop the others in silence."""
    for flag in flags:
        if sum(word.partition("=")[0] == flag for word in args) > 1:
            raise BadParameter("it takes one revision, and was given several.", param_hint=flag)
