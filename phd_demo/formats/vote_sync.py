"""Synchronization of the votes with a Hub dataset, since a Space's disk is not persistent."""

import csv
import secrets
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from phd_demo.errors import ModelError, UserError
from phd_demo.formats.csv_io import write_csv
from phd_demo.formats.vote_store import VOTE_COLUMNS, VoteRow, VoteStore

_SHARD_GLOB = "votes*.csv"
_SYNC_INTERVAL_MINUTES = 5


class DatasetSync:
    """Imports every shard of `dataset` into `votes`, then uploads the votes that it lacks.

    Each process uploads to a shard of its own, so concurrent servers cannot overwrite each other.
    """

    def __init__(self, votes: VoteStore, dataset: str) -> None:
        from huggingface_hub import CommitScheduler, HfApi

        self._directory = TemporaryDirectory()
        self._shard_path = Path(self._directory.name, f"votes-{secrets.token_hex(8)}.csv")
        self._shard_rows: list[VoteRow] = []
        try:
            hub = HfApi()
            # With exist_ok, this also succeeds for a read-only token if the dataset exists.
            hub.create_repo(dataset, repo_type="dataset", private=True, exist_ok=True)
            hub.auth_check(dataset, repo_type="dataset", write=True)
            remote_rows = list(_download_rows(hub, dataset))
            votes.insert_rows(remote_rows)
            self.scheduler = CommitScheduler(
                repo_id=dataset,
                repo_type="dataset",
                folder_path=self._shard_path.parent,
                allow_patterns=self._shard_path.name,
                every=_SYNC_INTERVAL_MINUTES,
                private=True,
                hf_api=hub,
            )
        except UserError:
            raise
        except Exception as error:  # HTTP, transport and format errors share no narrower base
            raise ModelError(
                f"The votes could not be synced with {dataset} ({type(error).__name__}); "
                "check its name, and set HF_TOKEN to a token with write access to it."
            ) from error
        remote_ids = {row[0] for row in remote_rows}
        if local_rows := [row for row in votes.list_rows() if row[0] not in remote_ids]:
            self._append_rows(*local_rows)
        votes.on_vote_added = self._append_rows

    def _append_rows(self, *rows: VoteRow) -> None:
        with self.scheduler.lock:
            self._shard_rows += rows
            write_csv(self._shard_path, VOTE_COLUMNS, self._shard_rows)


def _download_rows(hub: Any, dataset: str) -> Iterator[VoteRow]:
    """Yield the well-formed rows: complete, and with both winners among the methods shown."""
    for file_name in hub.list_repo_files(dataset, repo_type="dataset"):
        if fnmatchcase(file_name, _SHARD_GLOB):
            path = Path(hub.hf_hub_download(dataset, file_name, repo_type="dataset"))
            with path.open(encoding="utf-8-sig", newline="") as file:
                for record in csv.DictReader(file, restval=""):
                    row = tuple(record[column] for column in VOTE_COLUMNS)
                    winners = {record["quality"], record["likeness"]}
                    if all(row) and winners <= set(record["methods"].split("|")):
                        yield row
