"""Two recorders on one folder, which are killed too, and the check of what they have recorded."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack

from tests.support import DSFUSION
from workers.client import Client
from workers.history.archive import Archive
from workers.history.recorder import Recorder
from workers.wire import decode_result

EXPLAINED = 100


class Recorders(ExitStack):
    """Recorder processes. One that is killed is replaced."""

    def __init__(self, folder, config):
        super().__init__()
        self._config = config
        self._command = [*DSFUSION, "record", "--config", folder / "dsfusion.toml"]
        self._log_path = folder / "recorders.log"
        self._log = self.enter_context(self._log_path.open("ab"))
        self._processes = [self._start(), self._start()]
        self.callback(self._kill_all)
        self.faults = {"kill -9 of the recorders": self.kill}
        self.summary = ""

    def kill(self):
        assert all(one.poll() is None for one in self._processes), "a recorder exited by itself"
        self._kill_all()
        self._processes = [self._start(), self._start()]

    def conclude(self, client, audit, clock):
        """History has each report as often as Redis stored it, but for gaps that it counts."""
        Recorder(client, self._config).drain()
        lines = self._log_path.read_text().splitlines()
        assert not [one for one in lines if one[:1] != "{" or json.loads(one)["level"] == "error"]
        with Archive(
            client, self._config.redis.namespace, self._config.history.path
        ).open() as past:
            serials = f"SELECT (report ->> 'serial')::BIGINT, count(*) FROM {past.rows('reports')}"
            recorded = Counter(dict(past.fetch(f"{serials} GROUP BY 1")))
            [(changes,)] = past.fetch(f"SELECT count(*) FROM {past.rows('changes')}")
            sample = past.fetch(
                f"SELECT result FROM {past.rows('changes')} ORDER BY hash(result) LIMIT {EXPLAINED}"
            )
            gaps = past.gaps
        assert not [gap for gap in gaps if not gap.reports], gaps
        assert not recorded - audit.stored, "history has a report twice"
        missing = (audit.stored - recorded).total()
        assert missing <= sum(gap.reports for gap in gaps), f"history lacks {missing} reports"
        assert gaps or changes == audit.changes.matched, "history lacks changes, or has more"
        exact = sum(self._explained([decode_result(line) for (line,) in sample], bool(gaps), clock))
        self.summary = (
            f"history has {recorded.total():,} reports and {changes:,} changes, with "
            f"{missing:,} reports in {len(gaps)} gaps; `explain --at` was exact for {exact} of "
            f"{len(sample)} changes, and gave each of those"
        )

    def _explained(self, changes, has_gaps, clock):
        """For each change, whether its explanation is exact. One that is must give the change."""
        with Client(config=self._config) as client:
            for change in changes:
                found = client.explain(change.entity, change.frame, change.cause or change.time)
                is_followed = change.cause is None and found.result.cause is not None
                assert not found.exact or is_followed or found.result == change, (found, change)
                is_ambiguous = any("is ambiguous" in note for note in found.notes)
                assert not is_ambiguous or (clock and clock.has_repeated(change.time)), change
                assert found.exact or has_gaps or is_ambiguous, (found.notes, change)
                yield found.exact

    def _start(self):
        return subprocess.Popen(self._command, stdout=self._log, stderr=self._log)

    def _kill_all(self):
        for process in self._processes:
            process.kill()
            process.wait()
