"""What several shards have learned of their sources, shared out among another number of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from fusion.engine.source_stats import Account, read_account, state_of
from fusion.kernels.step.sources import BUCKET_SLOTS, bucket_start


def share_out(saved: Sequence[Mapping[int, bytes]], shards: int) -> list[dict[int, bytes]]:
    """Each shard's saved accounts as `shards` new tables, each of which knows every source.

    Counts of reports keep their sum. Where a table is full, the longest silent are left out.
    """
    by_source = defaultdict[int, list[Account]](list)
    for table in saved:
        for account in map(read_account, table.values()):
            by_source[account.digest].append(account)
    pooled = sorted(
        (_pool(accounts, shards) for accounts in by_source.values()),
        key=lambda account: -account.last_us,
    )
    tables: list[dict[int, bytes]] = [{} for _ in range(shards)]
    taken = Counter[int]()
    for account in pooled:
        first = bucket_start(account.digest)
        if taken[first] < BUCKET_SLOTS:
            for shard, table in enumerate(tables):
                table[first + taken[first]] = msgspec.msgpack.encode(_part(account, shard, shards))
            taken[first] += 1
    return tables


def _pool(accounts: list[Account], shards: int) -> Account:
    """One source's accounts as one.

    With more shards than before, each gets the average confusion matrix. With fewer, each gets an
    equal part of their sum. A verdict across entities holds if any shard has it.
    """
    newest = max(accounts, key=lambda account: account.last_us)
    alike = [account.counts() for account in accounts if account.hypotheses == newest.hypotheses]
    reports = sum(account.reports for account in accounts)
    judged = sum(account.judged for account in accounts)
    return msgspec.structs.replace(
        newest,
        reports=reports,
        judged=judged,
        judged_ms=max(account.judged_ms for account in accounts),
        watch=next((one.watch for one in accounts if state_of(one) != "ok"), newest.watch),
        dissent=sum(account.dissent * account.judged for account in accounts) / max(judged, 1),
        silences=sum(account.silences for account in accounts),
        lessons=max(account.lessons for account in accounts),
        peer_skill=sum(account.peer_skill for account in accounts) / len(accounts),
        strength=sum(account.strength for account in accounts) / len(accounts),
        confusion=(sum(alike[1:], alike[0]) / min(len(alike), shards)).tobytes(),
    )


def _part(account: Account, shard: int, shards: int) -> Account:
    return msgspec.structs.replace(
        account,
        reports=(account.reports + shard) // shards,
        judged=(account.judged + shard) // shards,
        silences=(account.silences + shard) // shards,
    )
