"""`--processes`: several children that look like one worker."""

import json
import os
import signal
import subprocess

from tests.support import VEHICLE, drain, send, wait_for, worker_process
from tests.worker.helpers import Scrape, report, status
from workers.keys import Keys
from workers.local.server import free_port


def holders(redis, namespace):
    """The process ids that hold the two leases."""
    names = [redis.get(Keys(namespace, shard).lease) for shard in range(2)]
    return {int(name.split(b":")[-2]) for name in names if name}


def test_totals_survive_a_childs_death_and_children_end_with_their_parent(
    config_file, redis, namespace
):
    def process(count):
        """Half of them are forwarded."""
        send(redis, namespace, *map(report, range(count)))
        wait_for(lambda: Scrape(port)("results_total") >= sent + count)
        return count

    port, sent = free_port(), 0
    arguments = "--processes", 2, "--metrics-port", port
    with worker_process(config_file(shards=2), *arguments, stderr=subprocess.PIPE) as parent:
        wait_for(lambda: len(holders(redis, namespace)) == 2 and status(port, "/readyz") == 200)
        sent += process(40)
        victim = min(holders(redis, namespace))
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: status(port, "/readyz") == 503)
        assert Scrape(port)("results_total") == sent

        wait_for(lambda: len(holders(redis, namespace) - {victim}) == 2)
        sent += process(30)
        wait_for(lambda: Scrape(port)("shard_active") == 2)
        scrape = Scrape(port)
        assert scrape("results_total") == scrape("reports_total", outcome="applied") == sent
        assert 0 < scrape("forwarded_total") < sent
        assert scrape("restarts_total") == 1

        parent.kill()
        _, logs = parent.communicate(timeout=90)  # the pipe closes when the last child has ended
    messages = [json.loads(line)["message"] for line in logs.splitlines()]
    assert messages.count("stopped") == 2
    assert holders(redis, namespace) == set()


def test_several_processes_drain(config_file, redis, namespace):
    send(redis, namespace, *map(report, range(40)))
    with worker_process(config_file(shards=2), "--processes", 2, "--drain") as parent:
        assert parent.wait(90) == 0
    assert sum(redis.xlen(Keys(namespace, shard).results) for shard in range(2)) == 40


def test_a_config_that_a_child_cannot_honour_ends_them_all(config_file, redis, namespace):
    send(redis, namespace, report())
    drain(config_file())
    without_car = config_file(VEHICLE.replace('"car", ', ""))
    with worker_process(without_car, "--processes", 2, stderr=subprocess.PIPE) as parent:
        _, logs = parent.communicate(timeout=90)
    assert parent.returncode == 2
    assert logs.splitlines()[-1].startswith(b"error: frames.vehicle.hypotheses")
    assert b"Traceback" not in logs
