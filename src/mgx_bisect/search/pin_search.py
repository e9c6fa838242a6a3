"""When a culprit moves a pinned dependency: whether the pin is to blame, and what in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from mgx_bisect.bisect.answers import Found, NotReproduced, Question
from mgx_bisect.bisect.observations import Verdict
from mgx_bisect.builders.build import BuildError
from mgx_bisect.errors import Error
from mgx_bisect.git import Repository
from mgx_bisect.lab.experiment import OuterProject
from mgx_bisect.migraphx.build import light
from mgx_bisect.migraphx.build.pins import Pin, read_pins
from mgx_bisect.migraphx.revisions import Resolver
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.search.searcher import Searcher
from mgx_bisect.store.result import Section
from mgx_bisect.text import count, short

_MOST_LISTED = 20


@dataclass(frozen=True)
class _Move:
    old: Pin
    new: Pin

    @property
    def repository(self) -> str | None:
        """Where the range is, if the two are revisions of one project."""
        ranged = self.old.repository and self.old.revision != self.new.revision
        return self.new.repository if ranged else None


def pin_sections(searcher: Searcher, outcome: SearchOutcome) -> Iterator[Section]:
    experiment, found = outcome.of_pair, outcome.conclusion
    # Only a GPU build takes its dependencies from the commit's own list.
    pinned = experiment.toolchain.has_pins and experiment.case.recipe.relocatable
    if not (isinstance(found, Found) and pinned):
        return
    try:
        old, new = (
            {pin.name: pin for pin in read_pins(partial(experiment.repository.read, commit))}
            for commit in (found.parent, found.culprit)
        )
    except BuildError:
        return  # only a --patch made the list readable, so the commits' own pins were not built
    moves = [_Move(old[name], pin) for name, pin in new.items() if old.get(name, pin) != pin]
    moves = [move for move in moves if light.builds_pin(experiment.toolchain, move.new.name)]
    changed = [each.path for each in experiment.repository.changes([found.culprit])[found.culprit]]
    only = len(moves) == 1 and old.keys() == new.keys() and changed == [moves[0].new.listed_in]
    for move in moves:
        check = _PinCheck(searcher, outcome, found, move)
        try:
            yield from check.sections(only)
        except Error as error:  # the culprit stands without this
            yield Section(title=check.title, text=f"{check.moved} The check stopped: {error}")


@dataclass(frozen=True)
class _PinCheck:
    searcher: Searcher
    outcome: SearchOutcome
    found: Found
    move: _Move

    @property
    def title(self) -> str:
        return f"The {self.move.new.name} pin"

    @property
    def moved(self) -> str:
        old, new = self.move.old, self.move.new
        if not self.move.repository:
            return f"The culprit changes `{old}` to `{new}`."
        compare = f"{new.repository}/compare/{old.revision}...{new.revision}"
        link = f" ({compare})" if new.on_github else ""
        return f"The culprit moves {new.name} from {old.revision} to {new.revision}{link}."

    def sections(self, only_change: bool) -> Iterator[Section]:
        verdict, fixed = self._blame(only_change)
        descend = self.searcher.settings.descend
        # rocMLIR's history holds LLVM's, and is too large to fetch just for a list.
        at_hand = self.move.repository and (descend or not self.move.new.on_github)
        workspace = self.outcome.experiment.workspace
        may_descend = fixed and self.move.repository and not descend
        hint = " --descend bisects inside it." if may_descend else ""
        section = Section(title=self.title, text=f"{self.moved} {verdict}{hint}")
        if not at_hand:
            yield section
            return
        workspace.say(f"{verdict} Reading the history of {self.move.new.name}.")
        repository = workspace.repository(self.move.repository)
        resolver = Resolver(repository)
        old, new = (resolver.resolve(pin.revision)[0] for pin in (self.move.old, self.move.new))
        graph = repository.graph(old, new)
        listing = _listing(repository, list(reversed(graph.differing(old, new))))
        yield section.model_copy(update={"code": listing})
        if descend and fixed and graph.merge_base(old, new):
            broke = self.outcome.verdict(self.found.culprit) is Verdict.BAD
            good, bad = (old, new) if broke else (new, old)
            question = Question(graph, bad, good, confidence=self.searcher.settings.confidence)
            yield self._descend(repository, question, fixed)

    def _with(self, commit: str, pin: Pin, which: str) -> Verdict:
        experiment = replace(self.outcome.of_pair, pins=(str(pin),))
        purpose = f"with the {which} {pin.name}"
        return self.searcher.retest(self.outcome, experiment, commit, purpose)[0]

    def _blame(self, only_change: bool) -> tuple[str, str | None]:
        """The answer in words, and a commit at which the pin decides the verdict, if one does."""
        parent, culprit = self.found.parent, self.found.culprit
        if only_change:
            return "It changes nothing else, so the pin alone is to blame.", culprit
        before, after = (self.outcome.verdict(commit) for commit in (parent, culprit))
        forward = self._with(parent, self.move.new, "new")
        if forward is after:
            return f"The pin alone is to blame: the parent is {after} with the new one.", parent
        back = self._with(culprit, self.move.old, "old")
        if back is after:
            return f"The pin is not to blame: the culprit is {after} with the old one too.", None
        seen = f"the parent is {forward} with the new one, and the culprit {back} with the old one"
        if back is before:
            alone = "but not alone" if forward is before else "perhaps not alone"
            return f"The pin is to blame, {alone}: {seen}.", culprit
        if forward is before:
            return f"The pin alone is not to blame: {seen}.", None
        return f"The pin cannot be tested apart from the source: {seen}.", None

    def _descend(self, repository: Repository, question: Question, fixed: str) -> Section:
        outer, pin = self.outcome.of_pair, self.move.new
        outer.workspace.say(f"Bisecting {pin.name}, with MIGraphX held at {short(fixed)}.")

        inside = replace(
            outer,
            repository=repository,
            pins=(fixed, str(pin.at(""))),
            own_rocms=False,
            outer=OuterProject(outer, fixed, pin),
        )
        conclusion = self.searcher.search(inside, question).conclusion
        if isinstance(conclusion, Found):
            text = f"{conclusion.culprit} is the commit of {pin.name} that makes the difference."
            if pin.on_github:
                text += f" {pin.repository}/commit/{conclusion.culprit}"
            named = [conclusion.culprit]
        else:
            named = list(conclusion.candidates)
            text = f"One of {count(len(named), 'commit')} of {pin.name} makes the difference."
            text = conclusion.why if isinstance(conclusion, NotReproduced) else text
        text = f"With MIGraphX held at {short(fixed)}: {text}"
        return Section(title=f"Inside {pin.name}", text=text, code=_listing(repository, named))


def _listing(repository: Repository, shas: list[str]) -> str:
    commits = repository.commits(shas[:_MOST_LISTED]).values()
    lines = [f"{short(commit.sha)} {commit.subject} ({commit.author})" for commit in commits]
    if len(shas) > _MOST_LISTED:
        lines.append(f"and {len(shas) - _MOST_LISTED:,} more")
    return "\n".join(lines)
