"""The build that confirms an answer, which leaves out the operators that a case never asks for."""

import pytest
from support import small_compiler
from support.small_compiler import source

REGISTRY = small_compiler.FILES["src/register_op.cpp"]


@pytest.fixture
def confirm(small_replay, repo):
    """Replays `Add` on a slice, and then these words on the build that would confirm it."""

    def confirm(words, files=None):
        commit = repo.commit(small_compiler.FILES | (files or {}))
        assert small_replay(commit, "Add")[0].build == "slice"
        return small_replay(commit, words, exact=True, trimmed=True)[0]

    return confirm


def test_every_other_source_is_compiled_and_a_miss_adds_the_operator(confirm, small_replay, home):
    seen = confirm("Add lower")
    assert (seen.output, seen.exact, seen.build) == ("add kernel:fused old\n", True, "trimmed")
    objects = {path.name for path in home.cache.glob("slots/*/build/CMakeFiles/**/*.o")}
    assert {"add.cpp.o", "unused.cpp.o", "parse_pad.cpp.o", "verify.cpp.o"} <= objects
    assert not objects & {"mul.cpp.o", "pad.cpp.o", "sqrt.cpp.o"}
    seen = confirm("try:sqrt has:mul")
    assert (seen.output, seen.build) == ("sqrt 1 old\n", "trimmed")
    assert small_replay.rounds == ["adding the operator mul"]
    assert not list(home.cache.glob("slots/*/build/CMakeFiles/**/pad.cpp.o"))


def test_a_lookup_that_gives_a_default_in_silence_is_a_miss(confirm):
    silent = REGISTRY.replace('throw error("Operator not found: ", name)', 'printf("default:")')
    files = {"src/register_op.cpp": silent, "src/driver/main.cpp": MAIN_THAT_NAMES_ADD}
    seen = confirm("Pad", files)
    assert (seen.output, seen.build) == ("pad old\n", "trimmed")


MAIN_THAT_NAMES_ADD = small_compiler.FILES["src/driver/main.cpp"].replace(
    "    while(", '    has_op("add");\n    while('
)
ANOTHER_WAY = {
    "src/register_op.cpp": REGISTRY + source('bool peek() { return operators.find("pad"); }'),
    "src/driver/verify.cpp": source('bool peek();\nvoid verify() { printf("%d ", peek()); }'),
}
SHARED_TABLE = ANOTHER_WAY | {
    "src/register_op.cpp": REGISTRY.replace("static table", "table"),
    "src/driver/verify.cpp": source(
        'extern table operators;\nvoid verify() { printf("%d ", !!operators.find("pad")); }'
    ),
}


@pytest.mark.parametrize(
    ("words", "files", "output", "why"),
    [
        ("list", {}, "4", "the case calls get_operators"),
        ("verify", ANOTHER_WAY, "1", "the case calls peek"),
        ("verify", SHARED_TABLE, "1", "not private"),
        ("has:nothing", {}, "0", "no registration was found for nothing"),
    ],
    ids=["listing", "another way", "shared table", "unknown name"],
)
def test_what_cannot_be_watched_gets_a_full_build(confirm, words, files, output, why):
    seen = confirm(words, files)
    assert (seen.output, seen.exact, seen.build) == (f"{output} old\n", True, "full")
    assert why in seen.fallback


def test_a_source_that_the_slice_lacks_still_breaks_the_commit(confirm):
    seen = confirm("Add", {"src/unused.cpp": source("oops")})
    assert (seen.stage, seen.exact, seen.build) == ("build", True, "full")
    assert "oops" in seen.output


def test_other_exact_probes_get_every_operator(small_replay, repo):
    commit = repo.commit(small_compiler.FILES)
    assert small_replay(commit, "Add", exact=True, trimmed=True)[0].build == "full"  # no slice yet
    commit = repo.commit()
    small_replay(commit, "Add")
    seen, _ = small_replay(commit, "list", exact=True)
    assert (seen.output, seen.build, seen.fallback) == ("4 old\n", "full", "")
