"""Times one contender on one workload, and counts the work that it gives PostgreSQL."""

import asyncio
import gc
import operator
import resource
import statistics
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import psycopg

COUNTERS = """SELECT coalesce(sum(calls) FILTER (WHERE query !~* '^(begin|commit|rollback)'), 0),
  pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_database_size(current_database()),
  pg_current_wal_lsn() - '0/0' FROM pg_stat_statements WHERE query !~ 'pg_stat_'"""
BACKENDS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND client_port > 0"
Json = dict[str, Any]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@dataclass
class Bench:
    workload: str
    n: int
    dsn: str
    model_url: str
    result: Json = field(default_factory=dict)

    @contextmanager
    def timed(self, units: int) -> Iterator[None]:
        """Record time, memory and database work for a block that does `units` steps or runs."""
        with psycopg.connect(self.dsn, autocommit=True) as db:
            gc.collect()  # or what start-up left would fall due inside some contenders' time
            before = db.execute(COUNTERS).fetchall()[0]
            wall, cpu = time.perf_counter(), time.process_time()
            yield
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            after = db.execute(COUNTERS).fetchall()[0]
            sql, commits, size, wal = map(int, map(operator.sub, after, before, strict=True))
            self.result |= {"wall_s": wall, "cpu_s": cpu, "per_s": units / wall, "sql_per_unit": sql / units,
                            "write_commits_per_unit": commits / units, "db_bytes": size, "wal_bytes": wal,
                            "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
                            "db_connections": db.execute(BACKENDS).fetchall()[0][0]}  # fmt: skip

    def repeat(self, run: Callable[[], object], expect: object, runs: int, units: int) -> None:
        assert run() == expect  # warm-up
        with self.timed(units):
            assert all(run() == expect for _ in range(runs))

    def steps(self, run: Callable[[int], int]) -> None:
        runs, steps = {"chain": (self.n, 10), "chain_compute": (self.n, 10), "short": (self.n, 1)}.get(
            self.workload, (1, self.n)
        )
        self.repeat(lambda: run(steps), steps, runs, runs * steps)

    async def concurrently(self, run: Callable[[], Awaitable[str]]) -> None:
        await run()  # warm-up
        counts, over = [], threading.Event()

        def count_connections():
            with psycopg.connect(self.dsn, autocommit=True) as db:
                while not over.wait(0.2):
                    counts.append(db.execute(BACKENDS).fetchall()[0][0] - 1)  # less the one that `timed` has open

        threading.Thread(target=count_connections, daemon=True).start()
        with self.timed(self.n):
            assert set(await asyncio.gather(*(run() for _ in range(self.n)))) == {"done"}
        over.set()
        self.result["db_connections"] = max(counts)

    def wake(self, park: Callable[[], Any], signal: Callable[[Any], float]) -> None:
        """`signal` wakes a parked run and returns the clock reading taken by its next step."""
        samples = []
        for _ in range(self.n + 1):
            run = park()
            time.sleep(0.02)
            sent = time.perf_counter()
            samples.append((signal(run) - sent) * 1000)
        cuts = statistics.quantiles(samples[1:], n=100, method="inclusive")
        self.result |= {"p50_ms": cuts[49], "p99_ms": cuts[98]}
