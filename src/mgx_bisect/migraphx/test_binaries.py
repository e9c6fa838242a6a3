"""MIGraphX's test binaries: which file goes into which, and how one is run."""

import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

# The first row that matches counts.
_BINARIES = (
    (r"test/(\w+)\.cpp", r"test_\1"),
    (r"test/gpu/(\w+)\.cpp", r"test_gpu_\1"),
    (r"test/api/test_cpu\.cpp", "test_api_ref"),
    (r"test/api/test_op_construct\.cpp", "test_api_op"),
    (r"test/api/test_(\w+)\.cpp", r"test_api_\1"),
    (r"test/ref/\w+\.cpp", "test_ref"),
    (r"test/verify/\w+\.cpp", "test_verify"),
    (r"test/op/builder/.+\.cpp", "test_op_builder_test"),
    (r"test/onnx/(?:parse/\w+|onnx_test)\.cpp", "test_onnx_test"),
    (r"test/onnx/(?:verify/\w+|verify_onnx)\.cpp", "test_verify_onnx"),
    (r"test/onnx/(\w+)\.cpp", r"test_\1"),
    (r"test/tf/.+\.cpp", "test_tf"),
)
_MODELS = (
    (r"test_tf|test_api_tf_parser", ("test/tf", "test/tf/models")),
    (r"test_onnx_\w+|test_verify_onnx|test_api_\w+", ("test/onnx",)),
)
_KEPT_MODELS = "test-models"
# The working folder has links to the case's own files, which must not be written through.
_WITH_MODELS = f"""
models="$MGX_PREFIX/{_KEPT_MODELS}"
[ ! -d "$models" ] || cp -R --remove-destination "$models/." . || exit 125
"""
# A name stands for a test, or for each instance of a template: many tests changed from the one to
# the other. The binary's own list is matched here, since an older binary takes no patterns.
_SELECT = """
listed=$("$0" --list) || exec "$0" "$@"
wanted=$# missing=
for name; do
    before=$# stem=${name%"<*"}
    while IFS= read -r test; do
        case $test in "$name" | $stem | $stem"<"*) set -- "$@" "$test" ;; esac
    done <<LIST
$listed
LIST
    case $#:$name in
        $before:general | $before:reduce | $before:rnn | $before:conv | $before:gemm)
            set -- "$@" "$name" ;;
        $before:*) missing="$missing[ SKIPPED  ] $name: this commit has no such test\n" ;;
    esac
done
[ $# = $wanted ] || { shift $wanted; printf %s "$missing"; }
"""


def binary_of(path: str) -> str | None:
    """The CMake target that a file of the source tree is compiled into."""
    matches = ((re.fullmatch(pattern, path), name) for pattern, name in _BINARIES)
    return next((found.expand(name) for found, name in matches if found), None)


def has_one_file(path: str) -> bool:
    """Whether the binary of this file holds no other file's tests."""
    return bool(re.fullmatch(r"test/(?:gpu/|api/|onnx/)?\w+\.cpp", path))


def needs_gpu(binary: str) -> bool:
    return bool(re.fullmatch(r"test_verify|test_gpu_\w+|test_api_\w*gpu", binary))


def model_folders(binary: str) -> tuple[str, ...]:
    """Where its models are in the source tree. An older binary expects to be run there."""
    return next((folders for pattern, folders in _MODELS if re.fullmatch(pattern, binary)), ())


def keep_models(source: Path, targets: Collection[str], build: Path) -> None:
    """Put the models that these targets read into a build that is kept."""
    code = shutil.ignore_patterns("*.cpp", "*.hpp", "*.py", "CMakeLists.txt")
    for folder in {folder for target in targets for folder in model_folders(target)}:
        if (source / folder).is_dir():
            shutil.copytree(source / folder, build / _KEPT_MODELS, ignore=code, dirs_exist_ok=True)


def command_line(binary: str, names: Sequence[str]) -> list[str]:
    script = _WITH_MODELS if model_folders(binary) else ""
    if names:
        script += _SELECT
    return ["sh", "-c", f'{script}exec "$0" "$@"', binary, *names] if script else [binary]
