"""The promise never to name a wrong culprit: other bugs, rewordings, stray and stale failures."""

import random
from collections import Counter

import pytest
from support.made_up_search import search, straight

from mgx_bisect import find_culprit
from mgx_bisect.bisect.answers import Found, Question
from mgx_bisect.bisect.graph import Graph
from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.bisect.planner import Planner
from mgx_bisect.git import Repository, import_history
from mgx_bisect.oracles.checks import HeadlineJudge
from mgx_bisect.oracles.judge import Judge, Rules
from mgx_bisect.oracles.signature import learn
from mgx_bisect.search.notes import of_history

# Failures that differ in one detail each.
FAMILIES = [
    [
        "error: no kernel for conv",
        "error: no kernel for gemm",
        "error: no kernel for conv backward",
    ],
    [f"src/{target}/lower.cpp:40: assertion failed here" for target in ("gpu", "cpu", "ref")],
    [f"RuntimeError: the launch gave 0x{code}" for code in ("2bd", "2be", "3e7")],
    [f"FAILED t/ops.py::test_add[{kind}] - values differ" for kind in ("half", "int8", "float")],
    ["the table is empty", "the sum is one too many", "cannot open the weights"],
    ["the table is empty", "", "the sum is one too many"],
]
WRAPPERS = [
    "{}",
    "starting\n{}\nmake: *** [Makefile:2: check] Error 1",
    '{}\nTraceback (most recent call last):\n  File "w.py", line 2, in <module>\n'
    "subprocess.CalledProcessError: Command 'check' returned non-zero exit status 1.",
    "{}\nerror: the model check failed",
]


def conclude(graph, good, bad, observe, judge=None):
    planner = Planner(Question(graph, bad, good), judge or Judge(Rules()))
    while (step := planner.step()).need:
        planner.record(observe(step.need.commits[0]))
        assert sum(map(len, planner.seen.values())) < 600
    return step.conclusion, planner


class History:
    """Bug 0 comes and stays. The others come, and hide it, and are fixed."""

    def __init__(self, seed, path):
        rng = self.rng = random.Random(seed)
        self.messages, self.wrapper = rng.sample(rng.choice(FAMILIES), 3), rng.choice(WRAPPERS)
        self.parents, tip = {0: []}, 0
        while (n := len(self.parents)) < 40:
            if n > 3 and rng.random() < 0.1:
                self.parents |= {
                    n: [rng.randrange(max(n - 6, 0), n)],
                    n + 1: [n],
                    n + 2: [tip, n + 1],
                }
            else:
                self.parents[n] = [tip]
            tip = max(self.parents)
        self.past = {}
        for commit, parents in self.parents.items():
            self.past[commit] = {commit}.union(*(self.past[each] for each in parents))
        self.tip, self.culprit = tip, rng.randint(1, tip)
        self.others = {bug: self.stretch(15) for bug in (1, 2)[: rng.randint(0, 2)]}
        self.unbuildable = self.stretch(4) if rng.random() < 0.4 else None
        self.reworded = rng.randint(1, tip) if rng.random() < 0.4 else None
        self.shas = import_history(path, "".join(map(self.commit, self.parents)).encode(), "main")

    def stretch(self, longest):
        start = self.rng.randint(1, self.tip - 1)
        later = [c for c in self.parents if start in self.past[c] and c != start]
        return start, self.rng.choice(later[:longest])

    def within(self, stretch, commit):
        return stretch and stretch[0] in self.past[commit] and stretch[1] not in self.past[commit]

    def bugs(self, commit):
        others = [bug for bug, stretch in self.others.items() if self.within(stretch, commit)]
        return others + [0] * (self.culprit in self.past[commit])

    def message(self, bug, commit):
        text = self.messages[bug]
        return text and text + " today" * (bug == 0 and self.reworded in self.past[commit])

    def commit(self, n):
        lines = (f'if(bug{bug}) fail("{self.message(bug, n)}");\n' for bug in range(3))
        source = f"bugs = {self.bugs(n)}\n\n\n\n{''.join(lines)}"
        links = "".join(
            f"{word} :{p + 1}\n"
            for word, p in zip(("from", "merge"), self.parents[n], strict=False)
        )
        head = f"commit refs/heads/main\nmark :{n + 1}\ncommitter T <t@example.invalid> {n} +0000\n"
        return f"{head}data 0\n{links}M 644 inline a.c\ndata {len(source)}\n{source}\n"

    def observe(self, sha):
        [commit] = [mark - 1 for mark, each in self.shas.items() if each == sha]
        if self.within(self.unbuildable, commit):
            return Observation(sha, Stage.BUILD, 1, "error: no")
        if not (bugs := self.bugs(commit)):
            return Observation(sha, Stage.RUN, 0, "starting\n")
        output = self.wrapper.format(self.message(bugs[0], commit))
        return Observation(sha, Stage.RUN, 1, f"{output}\nworker {self.rng.randrange(10**4)} ends")

    @property
    def can_be_told(self):
        """Whether the culprit's parents pass, and nothing ever hides its failure."""
        later = [c for c in self.parents if self.culprit in self.past[c]]
        commits = [*self.parents[self.culprit], *later]
        return not any(
            self.within(s, c) for s in [*self.others.values(), self.unbuildable] for c in commits
        )


def test_random_histories_get_the_right_culprit_or_none(tmp_path, home):
    """Before anything is undone, which is for where the failure changes."""
    answers = Counter()
    for seed in range(100):
        history = History(seed, tmp_path / str(seed))
        repository = Repository(tmp_path / str(seed), "test")
        good, bad, culprit = (history.shas[n + 1] for n in (0, history.tip, history.culprit))
        conclusion, _ = conclude(repository.graph(bad), good, bad, history.observe)
        changes = [commit for change in conclusion.changes for commit in change.commits]
        if history.can_be_told:
            assert conclusion.culprit == culprit and len(changes) <= 2, seed
        elif not conclusion.changes:
            assert culprit in conclusion.candidates, seed
        answers[history.can_be_told, culprit in (*conclusion.candidates, *changes)] += 1
    assert answers[False, True] >= 25  # named, though something was in the way


@pytest.mark.parametrize(
    ("failure", "same", "other"),
    [
        (
            "#0 0x4005d4 in pack a.cpp:3:9",
            "#0 0x7f11aa in pack a.cpp:8:1",
            "#0 0x4005d4 in read a.cpp:3",
        ),
        ("Failed: 1 of 9 checks", "Failed: 1 of 7 checks", "Failed: 1 of 9 checks crashed"),
        (
            "error: ../source/src/include/a/b.hpp:3: no",
            f"error: /h/cache/builds/{'0a' * 12}/include/a/b.hpp:4: no",
            "error: ../source/src/include/c/b.hpp:3: no",
        ),
        ("FAILED t.py::a\n1 failed", "FAILED t.py::a\n1 failed, 4 passed", "FAILED t.py::b"),
        (
            f"error: {'x ' * 3000}cause {'y ' * 3000}",
            None,
            f"error: {'x ' * 3000}other {'y ' * 3000}",
        ),
        ("Compiling a.hip failed\nError 1", None, "Compiling b.hip failed\nError 1"),
        ("a.py F..\n== 1 failed ==", "a.py F.....\n== 1 failed, 5 passed ==", "b.py F\nno"),
        ("cannot open w.bin\nerror: it did not load", None, "error: it did not load"),
        ("FAILED t.py::wait[5s]", None, "FAILED t.py::wait[10s]"),
        ("FAIL: t [5s]\nRan in 2s", "FAIL: t [5s]\nRan in 0.5s", "FAIL: t [30s]\nRan in 2s"),
        ("b.c:1: error: q\n  1 | q;", "b.c:2: error: q\n  2 | q;", "b.c:1: error: r\n  1 | r;"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_only_what_is_incidental_may_differ(failure, same, other):
    first, same, other = (
        Observation("c", Stage.RUN, 1, text or failure) for text in (failure, same, other)
    )
    assert (learn([first], []).matches(same), learn([first], []).matches(other)) == (True, False)


def test_what_varies_is_kept_narrow_and_long_rows_end():
    def ran(text):
        return Observation("c", Stage.RUN, 1, text)

    signature = learn([ran(f"error: no /var/job{name}/conv.bin") for name in "abc"], [])
    assert [signature.matches(ran(f"error: no /var/jobz/{n}.bin")) for n in ("conv", "gemm")] == [
        True,
        False,
    ]
    rows = [ran("error: " + "-".join(str(i * n) for i in range(1, 60))) for n in (2, 3, 5)]
    assert not learn(rows, []).matches(ran(rows[0].output + " is wrong"))


def test_a_stray_failure_on_the_clean_build_does_not_convict():
    planner, strays = Planner(Question(straight(33), "32", "0"), Judge(Rules())), [("19", True)]
    while (step := planner.step()).need:
        commit = step.need.commits[0]
        stray = (commit, step.exact[commit]) in strays and strays.pop()
        code = int(bool(stray) or int(commit) >= 20)
        planner.record(Observation(commit, Stage.RUN, code, "", exact=step.exact[commit]))
    assert (step.conclusion.culprit, strays) == ("20", [])


def test_a_skipped_tip_of_a_merged_branch_is_passed_over():
    graph = Graph({"m": ("a", "t"), "t": ("s",), "s": ("r",), "a": ("r",), "r": ()})
    found = search(graph, lambda c: "GB"[c in "mts"], "r", "m", skipped=frozenset("t"))
    assert found.conclusion.culprit == "s"


def test_a_number_that_changes_with_every_commit_is_not_followed():
    def observe(commit):
        return Observation(
            commit, Stage.RUN, int(commit) >= 70, f"off by 0.{commit}" * (int(commit) >= 70)
        )

    conclusion, planner = conclude(straight(513), "0", "512", observe)
    assert (conclusion.culprit, conclusion.changes) == ("70", ())
    assert len(planner.seen) <= 16


@pytest.mark.parametrize("stray", ["boom", "the port is busy"])
@pytest.mark.parametrize("at", range(13))
def test_one_stray_failure_decides_nothing(at, stray):
    strays = {str(at): stray}

    def observe(commit):
        output = strays.pop(commit, "boom" * (int(commit) >= 13))
        return Observation(commit, Stage.RUN, int(bool(output)), output)

    assert conclude(straight(17), "0", "16", observe)[0].culprit == "13"


@pytest.fixture
def bisect(repo, home):
    def run(script, good, **options):
        return find_culprit(command=["sh", "-c", script], repo=repo.path, good=good, **options)

    return run


def check(message):
    return {"check": f'grep -q ok state || {{ echo "error: {message}"; exit 1; }}\n'}


def test_a_rewording_is_followed_and_reported(repo, bisect):
    good = repo.commit(check("the rank is wrong here") | {"state": "ok"})
    culprit = repo.states(["ok", "bug", "bug"])[1]
    reworded = repo.commit(check("the rank is not right here"))
    repo.states(["bug"])
    result = bisect("sh check", good)
    assert result.culprit == culprit and f"today's words since {reworded[:10]}" in result.summary
    assert [(c.commit, c.reworded) for c in result.wording_changes] == [(reworded, True)]


def test_a_near_failure_is_unsure_unless_expect_decides(repo, bisect):
    commits = repo.states(["ok", "ok", "conv", "conv", "gemm", "gemm"])
    script = 'grep -q ok state || { echo "error: no kernel for $(cat state)"; exit 1; }'
    unsure = bisect(script, commits[0])
    assert (unsure.status, unsure.candidates) == ("ambiguous", [commits[2], commits[4]])
    told = bisect(script, commits[0], expect="no kernel")
    assert told.culprit == commits[2] and "differ from each other" in told.notes[0]


WRAPPED = "sh check || { echo 'error: the model check failed'; exit 1; }"


@pytest.mark.parametrize(
    "newer",
    [
        "if grep -q empty state; then\necho the table is empty\nexit 1\nfi\n",
        "grep -q empty state && echo 'the table is empty' && exit 1\n",
    ],
)
def test_a_silent_failure_behind_a_wrapper_is_not_taken_for_a_newer_one(newer, repo, bisect):
    good = repo.commit({"check": "grep -q ok state\n", "state": "ok"})
    silent = repo.states(["ok", "bug", "bug"])[1]
    culprit = repo.commit({"check": f"{newer}grep -q ok state\n", "state": "empty"})
    repo.states(["empty"] * 2)
    result = bisect(WRAPPED, good)
    assert result.status == "ambiguous"
    assert sorted(result.candidates) == sorted([silent, culprit])


@pytest.mark.parametrize("order", [1, -1], ids=["added", "removed"])
def test_a_line_of_log_that_a_later_commit_prints_is_a_rewording(order, repo, bisect):
    log = "echo 'now we look at each row of the table in turn' >&2\n"
    was, now = [f"grep -q ok state && exit\n{line}test ! -e check\n" for line in ("", log)][::order]
    good = repo.commit({"check": was, "state": "ok"})
    culprit = repo.states(["ok", "bug", "bug"])[1]
    logged = repo.commit({"check": now})
    repo.states(["bug"])
    result = bisect(WRAPPED, good)
    assert (result.culprit, [c.commit for c in result.wording_changes]) == (culprit, [logged])


@pytest.mark.parametrize(
    ("passing", "error", "same"),
    [
        ("reading tables\nreading rows", "error: the model check failed", False),
        ("reading a.txt", "error: the model check failed", False),
        ("", "what(): src/shape.cpp:9: lens: the rank is invalid", True),
        ("", "what(): src/process.cpp:9: exec: Command failed with status 1", False),
    ],
)
def test_lines_before_an_error_may_differ_only_if_they_are_known_to_be_a_log(passing, error, same):
    failure, shorter = (
        Observation("c", Stage.RUN, 1, f"{log}{error}") for log in ("reading c.txt\n", "")
    )
    signature = learn([failure], [Observation("p", Stage.RUN, 0, passing)])
    assert signature.matches(shorter) is same


def test_the_step_that_failed_and_the_line_of_an_unchanged_file_count(repo, bisect):
    repo.commit({"t.c": "checks"})
    commits = repo.states(["ok"] * 2 + ["1"] * 8 + ["ok"] * 2 + ["2"] * 2)
    steps = (
        "for i in 1 2; do echo step_$i; grep -q $i state && echo 'error: bad input' && exit 1; done"
    )
    assert bisect(f"{steps}; true", commits[0]).culprit == commits[12]
    lines = bisect(
        'grep -q ok state || { echo "t.c:$(cat state): check failed"; exit 1; }', commits[0]
    )
    assert lines.culprit == commits[12]


@pytest.mark.parametrize(("first", "then"), [(3, 8), (8, 3)])
def test_what_an_earlier_search_saw_is_checked_at_the_pair(first, then, repo, bisect, tmp_path):
    commits = repo.states(["ok"] * 12)
    (tmp_path / "limit").write_text(str(first))
    hidden = str(tmp_path / "limit").replace("/", "%")  # so that no text names the file
    script = f"[ $(cat n) -lt $(cat $(echo {hidden} | tr % /)) ]"
    assert bisect(script, commits[0]).culprit == commits[first]
    again = bisect(script, commits[0])
    assert {p.commit for p in again.probes if not p.reused} == set(commits[first - 1 : first + 1])
    (tmp_path / "limit").write_text(str(then))
    result = bisect(script, commits[0])
    assert result.culprit == commits[then] and "set aside" in result.notes[0]


def merge(repo, branch, *flags):
    repo.git("checkout", "-q", "develop")
    repo.git("merge", "-q", "--no-ff", "-m", "Merge", *flags, branch)
    return repo.git("rev-parse", "HEAD")


def test_a_second_root_several_goods_and_first_parent(repo, bisect, cli):
    main = repo.states(["ok"] * 3)
    repo.git("checkout", "-q", "--orphan", "other")
    repo.git("rm", "-qrf", ".")
    other = [
        repo.commit({"lib": f"{state} {i}"}) for i, state in enumerate(["ok"] * 9 + ["bug"] * 2)
    ]
    merged, script = merge(repo, "other", "--allow-unrelated-histories"), "! grep -qs bug lib"
    assert bisect(script, main[0]).culprit == other[9]
    flags = ("--good", main[0], "--good", other[8], "--good", main[2], "--repo", repo, "--fresh")
    several = cli("run", *flags, "--json", "--", "sh", "-c", script, code=0).json
    assert several["culprit"] == other[9] and several["repeat"].count("--good") == 3
    assert not {p["commit"] for p in several["probes"]} & {*main[:2], *other[1:8]}
    mainline = bisect(script, main[0], first_parent=True)
    assert mainline.culprit == merged and "is a merge" in mainline.notes[0]
    assert "several" in cli("run", "--bad", "a", "--bad", "b", "--", "true", code=2).err


def test_a_result_says_what_its_pair_means(repo, bisect, tmp_path):
    good = repo.commit()
    for sha in ("1" * 40, "2" * 40):
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{sha},lib")
        repo.git("commit", "-qm", "Move")
    pair = {"culprit": repo.git("rev-parse", "HEAD"), "parent": repo.git("rev-parse", "HEAD^")}
    [note] = of_history(Found(rests_on=(), **pair), Repository(repo.path / ".git", "test"), False)
    assert "only moves the submodule lib from 1111111111 to 2222222222" in note
    repo.git("reset", "-q", "--hard", good)
    commits = repo.states(["ok", "bug", "bug", "bug"])
    swapped = bisect("grep ok state", commits[-1], bad=commits[0], confidence=0.5)
    assert swapped.status == "not-reproduced" and "swap --good and --bad" in swapped.summary
    repo.git("clone", "-q", "--depth", "2", f"file://{repo}", str(tmp_path / "shallow"))
    edge = find_culprit(command=["grep", "ok", "state"], repo=tmp_path / "shallow")
    assert edge.oldest_failing == commits[2] and "edge of a shallow clone" in edge.notes[0]


def test_a_patch_that_applies_nowhere_is_named(repo, bisect, tmp_path):
    commits = repo.states(["ok", "bug"])
    (tmp_path / "fix.diff").write_text("--- a/gone\n+++ b/gone\n@@ -1 +1 @@\n-a\n+b\n")
    result = bisect("grep ok state", commits[0], patch=[tmp_path / "fix.diff"])
    assert result.notes == ["The patch fix.diff applies to none of the commits that were tested."]


def test_a_new_build_folder_beside_the_clone_is_emptied_for_the_pair(repo, bisect):
    commits = [repo.commit({f"parts/{'bug' if i == 5 else i}": ""}) for i in range(12)]
    build = "mkdir -p ../out && cp parts/* ../out"
    result = bisect(f"test $PWD = {repo} && test ! -e ../out/bug", commits[0], build=build)
    assert result.culprit == commits[5]
    assert not (repo.path.parent / "out").exists()


@pytest.mark.parametrize(
    ("older", "same"),
    [
        ("    FAILED: m1 == m2 [ other instructions 7 ]", True),
        ("    FAILED: m1.size() == 3 [ 4 == 3 ]", False),
        ("Exception: no such operator", False),
    ],
)
def test_one_test_that_fails_for_another_cause_is_another_failure(older, same):
    def observe(commit):
        cause = older if int(commit) < 9 else f"    FAILED: m1 == m2 [ instructions {commit} ]"
        failure = f"{cause}\n[  FAILED  ] fuse: Test failure"
        return Observation(commit, Stage.RUN, int(commit) >= 3, failure * (int(commit) >= 3))

    judge = HeadlineJudge(Rules(), False, r"\[ +FAILED +\] \w+")
    conclusion, _ = conclude(straight(17), "0", "16", observe, judge)
    changes = [(change.before, change.after) for change in conclusion.changes]
    assert (conclusion.culprit, changes) == ("3", [] if same else [("8", "9")])
