"""What the tries of the newest code may build of MIGraphX."""

import pytest
from support import small_compiler, write_case

from mgx_bisect import find_culprit
from mgx_bisect.store.database import Store


@pytest.mark.usefixtures("small_replay")
def test_a_slice_is_tried_and_a_full_build_is_not(home, repo, tmp_path):
    word, driver = "src/kernels/word.hpp", "src/driver/main.cpp"
    good, bad = repo.commit(small_compiler.FILES), repo.commit({word: "new\n"})
    repo.git("tag", "v2", release := repo.commit({word: "older\n"}))
    # No slice serves a program that lists all operators.
    head = repo.commit(
        {driver: small_compiler.FILES[driver].replace("puts(", "get_operators(); puts(")}
    )
    case = write_case(tmp_path / "case", f"{small_compiler.CASE}expect = 'new'")
    (case / "words").write_text("Add")
    result = find_culprit(case, repo=repo, good=good, bad=bad, builder="local", confidence=0.5)
    assert result.culprit == bad
    assert result.fix.summary == (
        "Already fixed in the newest release (v2), on a partial build. It was not tried at the "
        f"head of develop ({head[:10]}): that takes a full build. --find-fix tries it."
    )
    builds = {each.commit: each.build for each in Store(home)._observations("1")}
    assert builds[release] == "slice" and head not in builds
