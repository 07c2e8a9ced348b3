"""`python -m tests.chaos`, which `make chaos` runs."""

import itertools
import math
import random
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import click

from tests.chaos.audit import END_OF_TIME, Audit
from tests.chaos.clock import SteppedClock
from tests.chaos.deployments import DEPLOYMENTS
from tests.chaos.history import Recorders
from tests.chaos.load import BURST_SECONDS, Load, eventually
from tests.chaos.network import Loopback, Network, obstacle, restart_isolated
from tests.chaos.pool import WORKERS, WorkerPool
from tests.chaos.producer import CHUNK, Producer
from tests.chaos.traffic import FRAMES, is_sampled
from tests.faults.servers import BUILDS, LIBFAKETIME, SteppedNode
from workers.daemon.drain import is_drained
from workers.local.packages import install
from workers.shard.loop import warm
from workers.storage.connection import connect

PLANS = {
    "single": ("redis7", 5_000_000, 200),
    "single-clock": ("redis8", 1_000_000, 40),
    "cluster": ("valkey", 5_000_000, 200),
    "sentinel": ("redis8", 1_000_000, 40),
}
"""Each deployment's server, reports and faults."""


@click.command()
@click.argument("deployments", nargs=-1, type=click.Choice(list(PLANS)))
@click.option("--scale", default=1.0, help="Multiplies the counts of reports and faults.")
@click.option("--server", type=click.Choice(list(BUILDS)), help="[default: one of each]")
@click.option("--seed", type=int, help="Of the traffic and the faults.  [default: a new one]")
@click.option("--isolated", is_flag=True, hidden=True)
def main(deployments, scale, server, seed, isolated):
    """Break each of DEPLOYMENTS (by default all) under load, and check every result.

    `single` includes `single-clock`. Every fault strikes at least once, whatever the scale.
    """
    builds = {
        name: server or PLANS[name][0] for name in PLANS if name.startswith(deployments or "")
    }
    if "single-clock" in builds:
        builds["single-clock"] = PLANS["single-clock"][0]  # not every server follows libfaketime
    if not isolated:
        if not (reason := obstacle()):
            for build in builds.values():  # inside, there is no way to download one
                install(BUILDS[build])
            restart_isolated("-m", "tests.chaos", "--isolated", *sys.argv[1:])
        click.echo(f"SKIPPED: network partitions, which need root, unshare and iproute2 ({reason})")
    seed = secrets.randbelow(10**6) if seed is None else seed
    if not LIBFAKETIME and builds.pop("single-clock", None):
        click.echo("SKIPPED: single-clock, which needs libfaketime")
    for name, build in builds.items():
        _, reports, faults = PLANS[name]
        folder = Path(tempfile.mkdtemp(prefix=f"dsfusion-chaos-{name}-"))
        click.echo(f"{name} on {build}, seed {seed}; a failure leaves logs in {folder}")
        with Network() if isolated else Loopback() as network:
            run(folder, network, name, build, round(reports * scale), round(faults * scale), seed)
        shutil.rmtree(folder)


def run(folder, network, name, build, reports, fault_count, seed):
    rng = random.Random(seed)
    started = time.monotonic()
    injected = Counter()
    with ExitStack() as stack:
        hosts = [network.add_host() for _ in range(WORKERS)]
        clients = [network.own, *hosts]
        deployment = stack.enter_context(DEPLOYMENTS[name](folder, build, rng, network, clients))
        pool = stack.enter_context(WorkerPool(folder, deployment.redis, rng, network, hosts))
        client = stack.enter_context(connect(pool.config.redis.url))
        server = deployment.server
        clock = SteppedClock(server, rng) if isinstance(server, SteppedNode) else None
        producer = Producer(client, pool.config.redis, seed, clock and clock.now)
        stack.enter_context(closing(producer))
        warm(pool.config)  # or each worker would compile the kernels for itself
        # The oracle knows nothing of a clock that goes back.
        audit = Audit(client, pool.config, FRAMES, (lambda _: False) if clock else is_sampled)
        load = stack.enter_context(Load(client, pool.config, producer, audit))
        recorders = stack.enter_context(Recorders(folder, pool.config))
        faults = pool.faults | pool.reloads(client, audit.configs) | deployment.faults
        faults |= recorders.faults
        if server:
            faults |= clock.faults(producer) if clock else load.faults(server)
        fault_count = max(fault_count, len(faults))
        burst = max(math.ceil(reports / fault_count), 2 * CHUNK)
        for fault in itertools.islice(_shuffled(list(faults), rng), fault_count):
            pool.start_missing()
            eventually(lambda: pool.is_settled(client) and is_drained(client, pool.config, 0))
            load.start(burst)
            time.sleep(rng.uniform(0, BURST_SECONDS / 2))
            faults[fault]()
            load.finish()
            injected[fault] += 1
            seconds = time.monotonic() - started
            click.echo(f"{seconds:5.0f} s {producer.sent:10,} reports  {fault}", err=True)
        pool.start_missing()
        if clock:
            load.start(2 * CHUNK)  # for an id that was chosen too late for the last burst
            load.finish()
            load.drain()
            clock.catch_up()
        load.drain(END_OF_TIME)
        audit.conclude(producer.sent)
        recorders.conclude(client, audit, clock)
        assert not pool.errors(), pool.errors()[:5]
    click.echo(
        f"passed in {time.monotonic() - started:.0f} s: {producer.sent:,} reports confirmed, "
        f"{audit.entries - producer.sent:,} of them stored again by a resend, "
        f"{audit.forwarded:,} forwarded; none lost, none counted twice\n"
        f"equal to the offline fold: {audit.results.matched:,} results, "
        f"{audit.changes.matched:,} changes, {audit.rejected:,} rejects, "
        f"{audit.health.matcher.matched:,} health events; "
        f"to the exact oracle: a sample of {len(audit.sampled_results):,} results\n"
        f"{sum(fold.rejudged for fold in audit.folds):,} results came from reloads, "
        f"and {audit.arrival_records:,} batches had a record in `arrivals`\n"
        f"{audit.mutes:,} mutes; health events by state: {dict(audit.health.states)}\n"
        f"{recorders.summary}\n"
        f"{injected.total()} faults: " + ", ".join(f"{one} {injected[one]}" for one in faults)
    )


def _shuffled(faults, rng):
    """Each fault in turn, in a new order every round."""
    while True:
        yield from rng.sample(faults, len(faults))


if __name__ == "__main__":
    main()
