"""The one module that talks to SQLite. Observations are only ever added."""

import json
import sqlite3
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from mgx_bisect.bisect.observations import Observation, Stage
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError
from mgx_bisect.home import Home, lock
from mgx_bisect.privacy import without_secrets
from mgx_bisect.store.result import Result
from mgx_bisect.store.sweep_records import CaseRecord, branch_of
from mgx_bisect.store.sweep_status import (
    Change,
    Head,
    Origin,
    Release,
    Sweep,
    SweepStatus,
    group_changes,
)

# The store's format version is the number of these that have been applied. Only ever append.
_MIGRATIONS = [
    """
    CREATE TABLE observations (
        id INTEGER PRIMARY KEY, subject TEXT NOT NULL, "commit" TEXT NOT NULL, time REAL NOT NULL,
        details TEXT NOT NULL, output BLOB NOT NULL, attachment BLOB NOT NULL
    );
    CREATE INDEX observations_by_subject ON observations (subject, "commit");
    CREATE TABLE fresh_starts (subject TEXT PRIMARY KEY, after INTEGER NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, started REAL NOT NULL, name TEXT NOT NULL, owner TEXT NOT NULL,
        status TEXT, culprit TEXT, result TEXT
    );
    CREATE TABLE sweeps (id INTEGER PRIMARY KEY, sweep TEXT NOT NULL);
    CREATE TABLE tracks (key TEXT PRIMARY KEY, track TEXT NOT NULL);
    CREATE TABLE heads (
        repository TEXT NOT NULL, branch TEXT NOT NULL, time REAL NOT NULL, head TEXT NOT NULL,
        PRIMARY KEY (repository, branch, time)
    );
    CREATE TABLE releases (repository TEXT PRIMARY KEY, releases TEXT NOT NULL);
    CREATE TABLE changes (id INTEGER PRIMARY KEY, sweep INTEGER NOT NULL, change TEXT NOT NULL);
    CREATE TABLE undelivered (
        change INTEGER NOT NULL, channel TEXT NOT NULL, PRIMARY KEY (change, channel)
    );
    """,
]
_RUN = "json_extract(change, '$.cases[0].run')"  # a stored change is of one case
_COLUMNS = ("id", "commit", "output", "attachment")


@dataclass(frozen=True)
class RunRow:
    id: int
    started: float
    name: str
    status: str  # a result's status, or "running" or "unfinished"
    culprit: str | None


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.data / "store.sqlite"
        self._lock = threading.RLock()
        home.data.mkdir(parents=True, exist_ok=True)
        with self._errors(), lock(home.lock_file("store")):
            self._db = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._migrate()

    def _migrate(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > len(_MIGRATIONS):
            raise BrokenEnvironmentError(
                f"{self.path} has format version {version}, from a newer mgx-bisect. "
                "Upgrade, or set MGX_BISECT_HOME to another folder."
            )
        for number, script in enumerate(_MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise BrokenEnvironmentError(
                f"Cannot use the store {self.path}: {error}. Check the disk and the permissions, "
                "or set MGX_BISECT_HOME to another folder."
            ) from error

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._lock, self._errors(), self._db:
            return self._db.execute(sql, values).fetchall()

    def add(self, subject: str, observation: Observation) -> Observation:
        """Store an observation. `subject` is a key for all that it depends on but the commit."""
        names = (field.name for field in fields(observation) if field.name not in _COLUMNS)
        details = json.dumps({name: getattr(observation, name) for name in names})
        output = zlib.compress(observation.output.encode(errors="replace"))
        [(number,)] = self._query(
            "INSERT INTO observations VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(subject, observation.commit, time.time(), details, output, observation.attachment),
        )
        return replace(observation, id=number)

    def _observations(self, where: str, *values: object) -> list[Observation]:
        columns = 'id, "commit", details, output, attachment'
        rows = self._query(f"SELECT {columns} FROM observations WHERE {where} ORDER BY id", *values)
        found = []
        for number, commit, text, output, attachment in rows:
            details = json.loads(text)
            details.update(stage=Stage(details["stage"]), output=zlib.decompress(output).decode())
            found.append(Observation(commit, id=number, attachment=attachment, **details))
        return found

    def observations(self, subject: str, commits: Sequence[str]) -> list[Observation]:
        """Those of some commits since the subject's last fresh start, oldest first."""
        where = 'subject = ? AND id > ? AND "commit" IN (SELECT value FROM json_each(?))'
        return self._observations(where, subject, self.fresh_start(subject), json.dumps(commits))

    def observation(self, number: int) -> Observation:
        return self._observations("id = ?", number)[0]

    def start_afresh(self, subject: str) -> None:
        """Set aside what has been observed of a subject, for this run and all later ones."""
        latest = "SELECT ?, coalesce(max(id), 0) FROM observations"
        self._query(f"INSERT OR REPLACE INTO fresh_starts {latest}", subject)

    def latest(self) -> int:
        """The number of the last observation."""
        return int(self._query("SELECT coalesce(max(id), 0) FROM observations")[0][0])

    def fresh_start(self, subject: str) -> int:
        rows = self._query("SELECT after FROM fresh_starts WHERE subject = ?", subject)
        return int(rows[0][0]) if rows else 0

    @contextmanager
    def new_run(self, name: str) -> Iterator[int]:
        """A run's number. The run counts as running until this ends, however it does."""
        if " " in name:  # a command, into which the shell may have put a secret
            name = without_secrets(name)
        with self.home.scratch() as owner:
            sql = "INSERT INTO runs (started, name, owner) VALUES (?, ?, ?) RETURNING id"
            yield self._query(sql, time.time(), name, owner.name)[0][0]

    def save(self, result: Result) -> None:
        sql = "UPDATE runs SET status = ?, culprit = ?, result = ? WHERE id = ?"
        self._query(sql, result.status, result.culprit, result.model_dump_json(), result.run)

    def runs(self) -> list[RunRow]:
        rows = self._query("SELECT id, started, name, status, culprit, owner FROM runs ORDER BY id")
        return [
            RunRow(number, started, name, status or self._unended(owner), culprit)
            for number, started, name, status, culprit, owner in rows
        ]

    def results_of(self, case: str) -> list[Result]:
        """The newest first."""
        sql = "SELECT result FROM runs WHERE result NOT NULL AND name = ? ORDER BY id DESC"
        return [Result.model_validate_json(text) for (text,) in self._query(sql, case)]

    def _unended(self, owner: str) -> str:
        return "running" if self.home.in_use(owner) else "unfinished"

    def result(self, run: int | None = None) -> Result:
        """A run's result. By default the latest."""
        sql = "SELECT result FROM runs WHERE result NOT NULL AND id = coalesce(?, id)"
        if rows := self._query(f"{sql} ORDER BY id DESC LIMIT 1", run and min(run, 2**62)):
            return Result.model_validate_json(rows[0][0])
        if run is None:
            raise BadInputError("No run has finished yet. `mgx-bisect demo` makes one.")
        known = {row.id: row.status for row in self.runs()}
        if run in known:
            raise BadInputError(f"Run {run} is {known[run]}, so it has no result.")
        latest = f" The latest is {max(known)}." if known else ""
        raise BadInputError(f"There is no run {run}.{latest}")

    def last_sweep(self) -> Sweep | None:
        rows = self._query("SELECT sweep FROM sweeps ORDER BY id DESC LIMIT 1")
        return Sweep.model_validate_json(rows[0][0]) if rows else None

    def save_sweep(self, sweep: Sweep) -> None:
        self._query("REPLACE INTO sweeps VALUES (?, ?)", sweep.number, sweep.model_dump_json())

    def heads(self, repository: str, branch: str) -> list[Head]:
        sql = "SELECT head FROM heads WHERE repository = ? AND branch = ? ORDER BY time"
        return [Head.model_validate_json(row[0]) for row in self._query(sql, repository, branch)]

    def add_head(self, repository: str, branch: str, head: Head) -> None:
        sql = "INSERT OR IGNORE INTO heads VALUES (?, ?, ?, ?)"
        self._query(sql, repository, branch, head.time, head.model_dump_json())

    def releases(self, repository: str) -> list[Release]:
        rows = self._query("SELECT releases FROM releases WHERE repository = ?", repository)
        return [Release(**each) for (text,) in rows for each in json.loads(text)]

    def save_releases(self, repository: str, releases: Sequence[Release]) -> None:
        text = json.dumps([release.model_dump() for release in releases])
        self._query("REPLACE INTO releases VALUES (?, ?)", repository, text)

    def case_records(self) -> list[CaseRecord]:
        rows = self._query("SELECT track FROM tracks")
        return [CaseRecord.model_validate_json(text) for (text,) in rows]

    def save_case_record(
        self, record: CaseRecord, changes: Sequence[Change] = (), channels: Sequence[str] = ()
    ) -> None:
        """A new state, the latest sweep's changes that led to it and their notifications, as one.

        Were any of them stored without the rest, a change would be lost or be told twice.
        """
        add_change = "INSERT INTO changes SELECT NULL, max(id), ? FROM sweeps"
        with self._lock, self._errors(), self._db as db:
            db.execute("REPLACE INTO tracks VALUES (?, ?)", (record.key, record.model_dump_json()))
            for change in changes:
                number = db.execute(add_change, (change.model_dump_json(),)).lastrowid
                for channel in channels:
                    db.execute("INSERT INTO undelivered VALUES (?, ?)", (number, channel))

    def _changes(self, where: str, *values: object) -> list[Change]:
        sql = f"SELECT id, sweep, change FROM changes WHERE {where} ORDER BY id"
        return [
            Change.model_validate_json(text).model_copy(update={"id": number, "sweep": sweep})
            for number, sweep, text in self._query(sql, *values)
        ]

    def add_findings(self, run: int, hunks: Sequence[str], reduced: str | None) -> None:
        """To the change that this run found."""
        found = "json_set(change, '$.cases[0].hunks', json(?), '$.cases[0].reduced', ?)"
        sql = f"UPDATE changes SET change = {found} WHERE {_RUN} = ?"
        self._query(sql, json.dumps(hunks), reduced, run)

    def reduced_by_sweeps(self) -> set[str]:
        """The names of the cases that they made."""
        rows = self._query("SELECT json_extract(change, '$.cases[0].reduced') FROM changes")
        return {name for (name,) in rows if name}

    def undelivered(self, channel: str) -> list[Change]:
        return self._changes("id IN (SELECT change FROM undelivered WHERE channel = ?)", channel)

    def mark_delivered(self, channel: str, changes: Sequence[Change]) -> None:
        sql = "DELETE FROM undelivered WHERE channel = ? AND change IN"
        numbers = json.dumps([change.id for change in changes])
        self._query(f"{sql} (SELECT value FROM json_each(?))", channel, numbers)

    def _unfixed(self, sweep: int, origins: Iterable[Origin]) -> list[Change]:
        """Earlier sweeps' regressions that led to these, each with the culprit that it has now."""
        by_run = {origin.first_run or origin.run: origin for origin in origins}
        changes = self._changes(
            f"sweep < ? AND json_extract(change, '$.regression') AND {_RUN} IN "
            "(SELECT value FROM json_each(?))",
            *(sweep, json.dumps(list(by_run))),
        )
        return [change.blaming(by_run[change.cases[0].run]) for change in changes]

    def sweep_status(self) -> SweepStatus:
        """The state of every case, and what the latest sweep found."""
        if not (sweep := self.last_sweep()):
            return SweepStatus()
        by_branch = defaultdict(list)
        for record in self.case_records():
            if not record.retired:
                by_branch[record.repository, record.branch].append(record)
        branches = [
            branch_of(records, self.heads(repo, name), self.releases(repo), sweep.number)
            for (repo, name), records in sorted(by_branch.items())
        ]
        groups = group_changes(self._changes("sweep = ?", sweep.number))
        origins = (record.origin for records in by_branch.values() for record in records)
        unfixed = self._unfixed(sweep.number, origins)
        return SweepStatus(
            sweep=sweep,
            changes=list(map(Change.of, groups)),
            branches=branches,
            unfixed=list(map(Change.of, reversed(group_changes(unfixed)))),
        )
