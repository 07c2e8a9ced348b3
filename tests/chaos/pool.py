"""The worker processes of a chaos run, and the faults that they meet."""

import json
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import tomli_w

from tests.chaos.load import eventually
from tests.chaos.traffic import FRAMES, TUNED, retuned
from tests.support import DSFUSION
from workers.config import ConfigFile
from workers.daemon.leases import LEASE_MS
from workers.daemon.reloading import reload
from workers.keys import Keys

WORKERS = 3


class WorkerPool(ExitStack):
    """Worker processes. One that a fault ends is replaced."""

    def __init__(self, folder, redis, rng, network, hosts):
        super().__init__()
        self._rng = rng
        self._network = network
        self._hosts = hosts
        self._path = folder / "dsfusion.toml"
        self._redis = redis
        self.config = self._write(self._path, FRAMES | TUNED)
        self._log_path = folder / "workers.log"
        self._log = self.enter_context(self._log_path.open("ab"))
        self._processes = {}
        """Each with its host."""
        self._busy = []
        """The processes that held a shard at the last `is_settled`. Faults hit only these."""
        self.callback(self._kill_all)
        self.faults = {"kill -9": self.kill, "SIGSTOP": self.freeze, "SIGTERM": self.terminate}
        if network.can_cut:
            self.faults["worker cut off"] = self.cut_off

    def start_missing(self):
        assert all(one.poll() is None for one in self._processes), "a worker exited by itself"
        command = [*DSFUSION, "worker", "--config", self._path, "--metrics-port", "0"]
        free = Counter(self._hosts) - Counter(self._processes.values())
        for host in free.elements():
            process = subprocess.Popen([*host.prefix, *command], stdout=self._log, stderr=self._log)
            self._processes[process] = host

    def is_settled(self, client):
        """Whether every worker has sent a heartbeat, and the shards are spread over them."""
        settings = self.config.redis
        leases = [Keys(settings.namespace, shard).lease for shard in range(settings.shards)]
        holders = b" ".join(client.get(lease) or b"" for lease in leases)
        self._busy = [one for one in self._processes if b":%d:" % one.pid in holders]
        alive = b" ".join(client.zrange(Keys(settings.namespace, 0).heartbeats, 0, -1))
        all_alive = all(b":%d:" % one.pid in alive for one in self._processes)
        return all_alive and len(self._busy) == min(WORKERS, settings.shards)

    def kill(self):
        self._stop(signal.SIGKILL)

    def terminate(self):
        assert self._stop(signal.SIGTERM) == 0

    def freeze(self):
        """Pause one until its lease ends, so that it wakes with a batch that another has done."""
        process = self._rng.choice(self._busy)
        process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_MS / 1000 + 0.6)
        process.send_signal(signal.SIGCONT)

    def cut_off(self):
        """Past its lease, or its socket timeout too. What it had sent may arrive afterwards."""
        with self._network.cut([self._processes[self._rng.choice(self._busy)]]):
            time.sleep(self._rng.choice([LEASE_MS / 1000 + 0.6, 6]))

    def reloads(self, client, known):
        """The faults that change the config. Each new one is added to `known`, by its digest."""
        settings = self.config.redis
        records = [Keys(settings.namespace, shard).configs for shard in range(settings.shards)]

        def change(path, *steps):
            config = self._write(path, retuned(self._rng))
            known[config.digest()] = config
            for step in steps:
                step()
            eventually(lambda: last_digests() == {config.digest()})

        def last_digests():
            return {client.xrevrange(key, count=1)[0][1][b"digest"].decode() for key in records}

        def call():
            eventually(lambda: reload(client, other.load()))

        def hang_up():
            self._rng.choice(list(self._processes)).send_signal(signal.SIGHUP)

        def kill_as_it_switches():
            time.sleep(self._rng.uniform(0, 0.4))
            self.kill()

        other = ConfigFile(self._path.with_name("reloaded.toml"))
        return {
            "reload": lambda: change(other.path, call),
            "reload and kill -9": lambda: change(other.path, call, kill_as_it_switches),
            "reload by SIGHUP": lambda: change(self._path, hang_up),
        }

    def errors(self):
        """The lines of output that are errors, or are not JSON log lines."""
        lines = self._log_path.read_text().splitlines()
        return [one for one in lines if one[:1] != "{" or json.loads(one)["level"] == "error"]

    def _write(self, path, frames):
        written = path.with_suffix(".new")
        written.write_text(tomli_w.dumps({"redis": self._redis, "frames": frames}))
        return ConfigFile(written.replace(path)).load()

    def _stop(self, signal_number):
        process = self._rng.choice(self._busy)
        del self._processes[process]
        process.send_signal(signal_number)
        code = process.wait(60)
        self.start_missing()
        return code

    def _kill_all(self):
        for process in self._processes:
            process.kill()
            process.wait()
