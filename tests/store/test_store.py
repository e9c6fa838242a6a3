import sqlite3
from dataclasses import replace

import pytest

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.store.database import Store


def test_an_observation_comes_back_whole(home):
    seen = Observation("c", Stage.RUN, 134, "naïve\0\n", facts={"a": "b"}, attachment=b"\xff")
    number = Store(home).add("subject", seen).id
    assert Store(home).observations("subject", ["c"]) == [replace(seen, id=number)]
    assert Store(home).observations("other", ["c"]) == []


def test_a_fresh_start_hides_observations_but_keeps_them(home):
    store = Store(home)
    old = store.add("subject", Observation("c", Stage.RUN, 0, "old"))
    store.start_afresh("subject")
    new = store.add("subject", Observation("c", Stage.RUN, 0, "new"))
    assert store.observations("subject", ["c"]) == [new]
    assert store.observation(old.id) == old


def test_a_run_that_did_not_finish_says_so(home):
    store = Store(home)
    with store.new_run("case") as number:
        assert store.runs()[0].status == "running"
    with pytest.raises(BadInputError, match="unfinished"):
        store.result(number)


def test_a_store_from_a_newer_release_is_refused_untouched(home):
    with sqlite3.connect(Store(home).path) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(BrokenEnvironmentError, match="version 99"):
        Store(home)
    assert database.execute("PRAGMA user_version").fetchone() == (99,)
