"""examples/postings, run as its README says: real processes, sockets and SQL."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from threading import Thread
from time import monotonic

import pytest

from convoy.testing import Harness, HttpReply
from examples.postings.flaky_erp import Erp, Request
from tests.docs.pages import ROOT, blocks, broken_links
from tests.scaffold.apps import CONVOY, run

EXAMPLE = ROOT / "examples/postings"


@pytest.fixture
def erp(monkeypatch):
    with Erp(0) as erp:
        erp.answers, answer = [], Request.answer

        def noting(request, status, body):
            erp.answers.append((request.headers["Idempotency-Key"], status, monotonic()))
            answer(request, status, body)

        monkeypatch.setattr(Request, "answer", noting)
        monkeypatch.setenv("ERP_URL", f"http://127.0.0.1:{erp.server_port}/documents")
        Thread(target=erp.serve_forever, daemon=True).start()
        yield erp
        erp.shutdown()


@pytest.fixture
def folder(tmp_path):
    used = shutil.ignore_patterns(".convoy", "books.db*", "local.settings.json")
    return shutil.copytree(EXAMPLE, tmp_path / "postings", ignore=used)


def rows(folder):
    with closing(sqlite3.connect(folder / "books.db")) as database:
        query = "SELECT account, cents, document FROM postings ORDER BY account, rowid"
        return database.execute(query).fetchall()


def booked(erp):
    documents = sorted(erp.documents.values(), key=lambda it: it["account"])
    return [(it["account"], it["cents"], it["id"]) for it in documents]


def test_both_get_each_posting_once_and_in_order_through_every_trouble(folder, erp, monkeypatch):
    monkeypatch.setenv("PATH", str(CONVOY.parent), prepend=os.pathsep)
    _, commands = blocks(EXAMPLE / "README.md")
    printed = run(folder, "sh", "-ec", commands.text)

    ledger = map(json.loads, (folder / "postings.jsonl").read_text().splitlines())
    sent = [(it["account"], it["cents"]) for it in sorted(ledger, key=lambda it: it["account"])]
    assert [row[:2] for row in booked(erp)] == sent
    assert rows(folder) == booked(erp)
    assert "'D7')" in printed

    statuses = [status for _, status, _ in erp.answers]
    assert sorted(statuses) == [*[201] * 7, 429, 429, 500, 500, 500]  # and two had no answer
    done = {key: at for key, status, at in erp.answers if status == 201}
    assert all(done[key] - at >= 2 for key, status, at in erp.answers if status == 429)


@pytest.fixture
def app(folder):
    """In virtual time, with an ERP that refuses 0 cents and notes what it is asked."""
    asked = []

    def erp(method, url, posting):
        asked.append(posting["cents"])
        refusal = HttpReply(422, b'{"error": "no amount"}')
        return {"id": f"D{len(asked)}", **posting} if posting["cents"] else refusal

    settings = {"BOOKS_DATABASE": str(folder / "books.db")}
    with Harness(root=folder, http=erp, settings=settings) as app:
        app.asked = asked
        yield app


def postings(*amounts):
    return [{"id": f"p{cents}", "account": "A", "cents": cents} for cents in amounts]


def test_the_two_agree_after_a_database_failure_and_a_correction(app, folder):
    (folder / "books.db").mkdir()
    app.send(*postings(1, 2))
    app.advance(minutes=1)
    assert "unable to open database file" in app.hold("A").reason
    (folder / "books.db").rmdir()
    app.act(app.actions.replace(app.key("A"), {"cents": 9}))
    assert (app.asked, rows(folder)) == ([1, 2], [("A", 1, "D1"), ("A", 2, "D2")])


def test_a_crash_after_the_insert_adds_no_second_row(app, folder):
    app.faults.crash_at_next("effect", to="postings", after=True)
    app.send(*postings(1))
    assert (app.faults.pending, app.export("A")["applied"]) == (False, ["p1"])
    assert (app.asked, rows(folder)) == ([1], [("A", 1, "D1")])


def test_a_refused_posting_is_rejected_and_its_account_goes_on(app, folder):
    app.send(*postings(0, 1))
    assert (app.export("A")["rejected"], rows(folder)) == (["p0"], [("A", 1, "D2")])


def test_the_readmes_links_lead_somewhere():
    assert list(broken_links(EXAMPLE / "README.md")) == []
