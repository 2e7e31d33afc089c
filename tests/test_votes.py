import json
import os
import sqlite3
import subprocess
import sys
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from phd_demo import InputError, ModelError
from phd_demo.formats.vote_store import VoteStore
from phd_demo.formats.vote_sync import DatasetSync
from phd_demo.qa.user_study import cast_vote, create_ballot
from phd_demo.ui.server import build_page
from phd_demo.ui.settings import ServerSettings
from tests.mock_hub import install_mock_hub


def test_every_method_appears_at_every_ballot_index():
    permutations = [create_ballot(include_diffusion=False).methods for _ in range(200)]
    assert all(len({methods[index] for methods in permutations}) == 4 for index in range(4))


def test_ballot_counts_once_and_win_rates_have_wilson_interval(tmp_path):
    votes = VoteStore(tmp_path / "votes.sqlite")
    assert votes.compute_win_rates() == {} and not list(tmp_path.iterdir())
    for index in range(10):
        ballot = create_ballot(include_diffusion=False)
        winner = "ABCD"[ballot.methods.index("compact" if index < 8 else "plain paste")]
        for _ in range(2):
            cast_vote(votes, ballot, winner, "A")
    quality_rate, _ = VoteStore(tmp_path / "votes.sqlite").compute_win_rates()["compact"]
    assert quality_rate == pytest.approx((8, 10, 0.490, 0.943), abs=1e-3)


def test_version_1_database_opens_and_newer_version_is_refused(tmp_path):
    database = sqlite3.connect(path := tmp_path / "votes.sqlite")
    database.executescript(
        "CREATE TABLE votes (id, day, program, example, methods, quality, likeness);"
        "INSERT INTO votes VALUES ('1', '2027-01-01', '0.2.0', 'dog', 'a|b', 'a', 'b');"
        "PRAGMA user_version = 1"
    )
    assert [rate.win_count for rate in VoteStore(path).compute_win_rates()["b"]] == [0, 1]
    database.executescript("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer"):
        VoteStore(path).compute_win_rates()


def start_synced_server(database_path):
    votes = VoteStore(database_path)
    return votes, DatasetSync(votes, "owner/votes").scheduler


def test_concurrent_servers_lose_no_votes(tmp_path, monkeypatch):
    hub = install_mock_hub(monkeypatch, tmp_path)
    unsynced_votes = VoteStore(tmp_path / "first.sqlite")
    cast_vote(unsynced_votes, create_ballot(include_diffusion=False), "A", "A")
    servers = [start_synced_server(tmp_path / f"{name}.sqlite") for name in ("first", "second")]
    for votes, scheduler in servers:
        with scheduler:  # exiting uploads what is pending
            cast_vote(votes, create_ballot(include_diffusion=True), "A", "B")
    votes, scheduler = start_synced_server(tmp_path / "third.sqlite")
    names_before = set(hub.files)
    with scheduler:
        assert len(votes.list_rows()) == 3
    assert set(hub.files) == names_before  # a server without new votes adds no shard
    assert hub.create_repo.call_args.kwargs["private"]

    hub.hf_hub_download.side_effect = ConnectionError
    with pytest.raises(ModelError, match="could not be synced"):
        start_synced_server(tmp_path / "fourth.sqlite")


def test_dataset_of_version_0_2_opens_without_its_malformed_rows(tmp_path, monkeypatch):
    csv_text = (
        "id,day,program,example,methods,quality,likeness\n"
        "1,2027-01-01,0.2.0,dog,a|b,a,b\n2,2027-01-01\n3,2027-01-01,0.2.0,dog,c,a,a\n"
    )
    install_mock_hub(monkeypatch, tmp_path, {"votes.csv": csv_text.encode("utf-8-sig")})
    votes, _ = start_synced_server(tmp_path / "votes.sqlite")
    assert votes.list_rows() == [("1", "2027-01-01", "0.2.0", "dog", "a|b", "a", "b")]


def test_server_refuses_to_start_without_write_access(tmp_path, monkeypatch, paste_only_pipeline):
    install_mock_hub(monkeypatch, tmp_path, {".gitattributes": b""}).has_write_access = False
    settings = ServerSettings(votes=str(tmp_path / "votes.sqlite"), votes_dataset="owner/votes")
    with pytest.raises(ModelError, match="HF_TOKEN"):
        build_page(paste_only_pipeline, settings)


SYNC_AND_EXIT_SCRIPT = """
import sys
from pathlib import Path
from phd_demo.qa.user_study import create_ballot, cast_vote
from phd_demo.formats.vote_sync import DatasetSync
from phd_demo.formats.vote_store import VoteStore

votes = VoteStore(Path(sys.argv[1]))
DatasetSync(votes, "owner/votes").scheduler.trigger().result()
cast_vote(votes, create_ballot(include_diffusion=False), "A", "B")
"""


def test_real_client_uploads_pending_votes_at_exit(tmp_path):
    commit_bodies = []

    class HubHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_json([] if "/tree/" in self.path else {})

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            url = f"{endpoint}/datasets/owner/votes"
            if "/preupload/" in self.path:
                defaults = {"uploadMode": "regular", "shouldIgnore": False}
                self.send_json({"files": [file | defaults for file in json.loads(body)["files"]]})
                return
            if "/commit/" in self.path:
                commit_bodies.append(body)
            self.send_json({"url": url, "commitUrl": f"{url}/commit/0", "commitOid": "0"})

        def send_json(self, value):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        command = [sys.executable, "-c", SYNC_AND_EXIT_SCRIPT, tmp_path / "votes.sqlite"]
        subprocess.run(command, env=os.environ | {"HF_ENDPOINT": endpoint}, check=True)
        server.shutdown()
    (body,) = commit_bodies
    content = b64decode(json.loads(body.splitlines()[1])["value"]["content"])
    assert VoteStore(tmp_path / "votes.sqlite").list_rows()[0][0].encode() in content
