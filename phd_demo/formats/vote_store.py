"""The user study's votes in SQLite, with win rates and a CSV export."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from phd_demo.errors import InputError
from phd_demo.formats.csv_io import write_csv
from phd_demo.output_files import FileType, check_output_file, resolve_path

VOTES_VERSION = 1
# Stored keys. `program` is phd-demo's version, `methods` are those shown, joined by "|", and
# `quality` and `likeness` are the methods that won the two questions.
VOTE_COLUMNS = "id", "day", "program", "example", "methods", "quality", "likeness"
_CREATE_TABLE_SQL = (
    f"CREATE TABLE IF NOT EXISTS votes ({', '.join(VOTE_COLUMNS)}, PRIMARY KEY (id))"
)
_INSERT_VOTE_SQL = f"INSERT OR IGNORE INTO votes VALUES ({', '.join('?' * len(VOTE_COLUMNS))})"

type VoteRow = tuple[str, ...]  # one value for each of VOTE_COLUMNS


def _is_votes_database(path: Path) -> bool:
    """Accept a database without tables too: another server may be creating it."""
    try:
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            tables = database.execute(query).fetchall()
            columns = [row[1] for row in database.execute("PRAGMA table_info(votes)")]
    except sqlite3.Error:
        return False
    return not tables or set(VOTE_COLUMNS) <= set(columns)


_VOTES_FILE = FileType("a phd-demo votes database", _is_votes_database)


class WinRate(NamedTuple):
    win_count: int
    ballot_count: int  # the number of ballots that included the method
    lower_bound: float  # of the 95% Wilson score interval, in [0, 1]
    upper_bound: float

    def __str__(self) -> str:
        rate = self.win_count / self.ballot_count
        return f"{rate:.0%} ({self.lower_bound:.0%} to {self.upper_bound:.0%})"


class VoteStore:
    """Stores no data about the voter. The first insert creates the database file."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = resolve_path(path), Lock()
        self.on_vote_added: Callable[[VoteRow], None] = lambda row: None
        if self._path.exists():
            check_output_file(path, _VOTES_FILE)

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        check_output_file(self._path, _VOTES_FILE)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as database, database:
                if database.execute("PRAGMA user_version").fetchone()[0] > VOTES_VERSION:
                    raise InputError("The votes are from a newer phd-demo; upgrade to open them.")
                database.execute(_CREATE_TABLE_SQL)
                database.execute(f"PRAGMA user_version = {VOTES_VERSION}")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                "The votes cannot be read or saved; check the --votes file and the free disk space."
            ) from error

    def add_vote(self, row: VoteRow) -> None:
        """Store `row` and call `on_vote_added`, unless its id is already stored."""
        if self.insert_rows([row]):
            self.on_vote_added(row)

    def insert_rows(self, rows: Iterable[VoteRow]) -> int:
        """Skip the rows whose id is already stored, and return how many were inserted."""
        with self._lock, self._open_database() as database:
            return database.executemany(_INSERT_VOTE_SQL, rows).rowcount

    def list_rows(self) -> list[VoteRow]:
        if not self._path.exists():
            return []
        with self._lock, self._open_database() as database:
            return database.execute("SELECT * FROM votes ORDER BY rowid").fetchall()

    def compute_win_rates(self) -> dict[str, tuple[WinRate, WinRate]]:
        """Return each method's quality and likeness win rates, by descending quality rate."""
        rows = self.list_rows()
        ballot_counts = Counter(method for row in rows for method in row[4].split("|"))
        quality_wins, likeness_wins = (Counter(row[index] for row in rows) for index in (5, 6))
        return {
            method: (
                _compute_win_rate(quality_wins[method], ballot_counts[method]),
                _compute_win_rate(likeness_wins[method], ballot_counts[method]),
            )
            for method in sorted(ballot_counts, key=lambda m: -quality_wins[m] / ballot_counts[m])
        }

    def export_csv(self, path: Path) -> Path:
        return write_csv(path, VOTE_COLUMNS, self.list_rows())


def _compute_win_rate(win_count: int, ballot_count: int) -> WinRate:
    from scipy.stats import binomtest  # slow to import

    interval = binomtest(win_count, ballot_count).proportion_ci(method="wilson")
    return WinRate(win_count, ballot_count, *interval)
