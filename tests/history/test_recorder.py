"""The recorder, its folder, and what goes wrong with them."""

import errno
import os
import shutil
import threading
import time

import pytest

from tests.history.helpers import all_pages
from tests.support import send, wait_for, worker_thread
from tests.worker.helpers import report
from workers.daemon.worker import Worker
from workers.history import folder, maintenance, recorder
from workers.history.folder import HistoryFolder
from workers.history.recorder import FolderError, Recorder
from workers.sql import open_database


def numbered(start, end, entity="e"):
    return [report(entity, serial=serial) for serial in range(start, end)]


def in_files(site):
    """The reports' serials, read as any other program would."""
    with open_database() as database:
        query = "SELECT (report ->> 'serial')::INT FROM read_parquet(?) ORDER BY batch, row"
        return [
            serial for (serial,) in database.execute(query, [f"{site.root}/reports/*"]).fetchall()
        ]


def test_a_crash_at_any_write_loses_and_doubles_nothing(site, monkeypatch):
    """Each try is cut short one rename later than the one before. Merges are among them."""
    monkeypatch.setattr(maintenance, "MERGED_AT_ONCE", 2)
    site.fuse(*numbered(0, 5))
    site.record()
    site.fuse(*numbered(5, 9))
    put_in_place, crashes = folder.put_in_place, 0

    def fail_when_full(draft, path):
        if next(allowed, None) is None:
            draft.write_bytes(draft.read_bytes()[:50])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put_in_place(draft, path)

    monkeypatch.setattr(folder, "put_in_place", fail_when_full)
    while True:
        allowed = iter(range(crashes))
        try:
            site.record()
            break
        except FolderError as error:
            assert "No space left" in str(error) and "max_gb" in str(error)
            crashes += 1
    assert crashes > 3 and len(site.files()) == 1
    assert in_files(site) == list(range(9))


@pytest.mark.parametrize("damage", ["cut short", "manifest"])
def test_a_damaged_file_is_written_again(site, damage):
    for key in (site.keys.journal, site.keys.truths):
        site.redis.xadd(key, {"data": "not ours"})
    site.fuse(*numbered(0, 5))
    site.record()
    path = site.root / "manifest.json" if damage == "manifest" else site.files()[0]
    path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in site.run("export", "reports").stderr
    site.record()
    assert in_files(site) == list(range(5))
    assert site.run("export", "reports").stderr == "exported 5 rows\n"


@pytest.mark.parametrize("limit", ["keep", "max_gb"])
def test_forget_names_the_files_of_a_lost_manifest_until_they_expire(site, limit):
    site.fuse(*numbered(0, 5))
    site.record()
    (site.root / "manifest.json").unlink()
    assert f"{site.root} has history files" in site.run("forget", "other").stderr
    site.record()
    [aside] = site.root.glob("unlisted-*")
    assert f"{aside} has history files" in site.run("forget", "e").stderr
    for path in aside.glob("*/*"):
        if limit == "keep":
            os.utime(path, (0, time.time() - 31 * 86400))
        else:
            os.truncate(path, round(1e9 * site.config.history.max_gb) + 1)  # it takes no room
    site.fuse(*numbered(5, 7))
    site.record()
    assert not aside.exists() and in_files(site) == [5, 6]
    assert not site.run("forget", "e").stderr


def test_two_recorders_share_a_folder_and_a_third_has_its_own(site, monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", 0)
    elsewhere = HistoryFolder(site.folder / "elsewhere")
    stop = threading.Event()
    recorders = [Recorder(site.redis, site.config, one) for one in (None, None, elsewhere)]
    threads = [threading.Thread(target=one.run, args=[stop.wait]) for one in recorders]
    with worker_thread(site.config):
        for thread in threads:
            thread.start()
        for start in range(0, 30, 10):
            send(site.redis, site.namespace, *numbered(start, start + 10))
            wait_for(lambda: not site.redis.xlen(site.keys.evidence))
    stop.set()
    for thread in threads:
        thread.join()
    assert in_files(site) == list(range(30))
    site.root = elsewhere.root
    assert in_files(site) == list(range(30))


def test_a_journal_that_overflows_leaves_a_gap_that_is_counted_and_admitted(site):
    site.configure(retention_mb=1, batch_size=10)
    site.fuse(report("quiet"))
    site.record()
    site.fuse(*(report("e", noise=os.urandom(5000).hex()) for _ in range(300)))
    assert site.redis.memory_usage(site.keys.journal, samples=0) < 1 << 20
    with site.client() as client:
        assert client.explain("e", at="now").exact  # from the journal alone
        site.record()
        quiet = client.explain("quiet", at="now")
    exported = site.run("export", "reports")
    lost = 301 - len(exported.stdout.splitlines())
    assert f"a gap of {lost} reports" in exported.stderr
    assert not quiet.exact and f"a gap of {lost} reports" in quiet.notes[0]
    site.fuse(report("e"))
    (worker := Worker(site.config, drain=True)).run()
    counts = worker.tallies.of(worker.config)[0].record
    assert (counts["history_lost"], counts["history_pending"]) == (lost, 1)


def test_what_is_recorded_leaves_redis_and_expires_with_keep(site, monkeypatch):
    monkeypatch.setattr(recorder, "GRACE_SECONDS", 0)
    site.fuse(*numbered(0, 3))
    site.record()
    assert site.redis.xlen(site.keys.journal) == 0
    with site.client() as client:
        assert len(all_pages(client, "e")) == 3
        shutil.move(site.root, site.folder / "away")
        assert "folder" in client.explain("e", at="now").notes[0]
        shutil.move(site.folder / "away", site.root)
        site.configure(history={"keep": "1ms"})
        site.fuse()
        site.record()
        assert site.files() == []
        assert "past `keep`" in client.explain("e", at=time.time() - 60).notes[0]


def test_the_oldest_files_go_at_max_gb(site):
    site.configure(history={"max_gb": 0.0002}, batch_size=10)
    site.fuse(*(report(serial=serial, noise=os.urandom(5000).hex()) for serial in range(50)))
    site.record()
    assert sum(path.stat().st_size for path in site.root.rglob("*.parquet")) <= 200_000
    kept = in_files(site)
    assert kept == list(range(50 - len(kept), 50)) and len(kept) >= 20


def test_with_history_off_nothing_is_kept_and_that_time_is_a_gap(site):
    site.configure(history={"keep": "off"})
    site.fuse(report())
    site.record()
    assert not site.redis.exists(site.keys.journal) and not site.root.exists()
    assert 'it is "off"' in site.run("explain", "e", "--at", "now").stderr
    site.configure()
    site.fuse(report("later"))
    with site.client() as client:
        assert client.explain("later", at="now").exact
        page = client.history("e")
    assert len(page.results) == 1 and "kept no history" in page.notes[0]


def test_a_folder_that_cannot_be_made_is_one_message(site):
    (site.folder / ".dsfusion").write_text("a file")
    site.fuse(report())
    done = site.run("record", "--drain")
    assert done.exit_code == 2 and "history.path: cannot write" in done.stderr
    assert len(site.lines("export", "reports")) == 1
