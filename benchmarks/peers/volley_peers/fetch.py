"""Times a large result and `SELECT 1` over ADBC, beside a bare Flight server with the same batches."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa  # type: ignore[import-untyped]
from adbc_driver_flightsql import dbapi
from adbc_driver_manager.dbapi import Cursor

from . import binary

SMALL_RUNS = 1000
MIXED = """
    SELECT i AS id, (hash(i) % 1000)::INT AS kind, hash(i, 1) / 1e9 AS reading,
           ((hash(i, 2) % 100000) / 100)::DECIMAL(12, 2) AS price,
           DATE '2020-01-01' + (i % 2000)::INT AS day, make_timestamp(i * 1000003) AS moment,
           i % 3 = 0 AS flag, 'town ' || hash(i, 3) % 500 AS town,
           CASE WHEN i % 10 > 0 THEN md5(i::TEXT) END AS note
    FROM range($rows) AS numbers(i)"""

Fetch = Callable[[], pa.Table]


@contextmanager
def server(*command: str | Path) -> Iterator[str]:
    """The URL of a server that exits when its standard input closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        assert it.stdout
        yield next(word for word in it.stdout.readline().split() if word.startswith("grpc://"))


def query(cursor: Cursor, sql: str) -> Fetch:
    return lambda: cursor.execute(sql).fetch_arrow_table()


def kept(cursor: Cursor, sql: str) -> Fetch:
    """Reads a result that is computed once, beforehand."""
    statement = cursor.adbc_statement
    statement.set_options(**{"adbc.statement.exec.incremental": "true"})
    statement.set_sql_query(sql)
    partitions: list[bytes] = []
    while found := statement.execute_partitions()[0]:
        partitions += found

    def read(partition: bytes) -> pa.Table:
        cursor.adbc_read_partition(partition)
        return cursor.fetch_arrow_table()

    return lambda: pa.concat_tables(map(read, partitions))


def time_in_turns(
    ways: dict[str, Fetch], runs: int, check: Callable[[pa.Table], bool]
) -> dict[str, float]:
    """The median seconds of each way."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(runs):
        for name, fetch in ways.items():
            started = time.perf_counter()
            table = fetch()
            times[name].append(time.perf_counter() - started)
            if not check(table):
                sys.exit(f"error: a wrong answer from: {name}")
            del table
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def digest(table: pa.Table) -> object:
    """It does not depend on the order of the rows."""
    return duckdb.from_arrow(table).set_alias("t").aggregate("count(*), sum(hash(t))").fetchall()


def measure(volley: Path, rows: int, runs: int, scratch: Path, stack: ExitStack) -> None:
    def cursor(url: str, *settings: str) -> Cursor:
        connection = stack.enter_context(dbapi.connect(url, autocommit=True))
        opened = stack.enter_context(connection.cursor())
        for setting in settings:
            opened.executescript(f"SET {setting}")
        return opened

    parquet, batches = scratch / "mixed.parquet", scratch / "mixed.arrow"
    duckdb.execute(f"COPY ({MIXED}) TO $file", {"rows": rows, "file": str(parquet)})
    expected = digest(duckdb.read_parquet(str(parquet)).to_arrow_table())
    ports = ["--bind=127.0.0.1:0", "--http=127.0.0.1:0", f"--state={scratch}"]
    url = stack.enter_context(server(volley, "cluster", "--exit-with-stdin", *ports))
    sql, parallel = f"SELECT * FROM '{parquet}'", "volley.parallel_results = true"
    table = query(cursor(url), sql)()
    with pa.ipc.new_file(batches, table.schema) as writer:
        writer.write_table(table)
    print(f"{rows:,} rows, {table.nbytes / 1e6:.0f} MB\n")
    del table
    bare = stack.enter_context(server(sys.executable, "-Bm", "volley_peers.bare_flight", batches))

    ways = {
        "Bare Flight": query(cursor(bare), sql),
        "A computed result, from the executors": kept(cursor(url, parallel), sql),
        "A computed result, through the scheduler": kept(cursor(url), sql),
        "Scanning Parquet, from the executors": query(cursor(url, parallel), sql),
        "Scanning Parquet, through the scheduler": query(cursor(url), sql),
    }
    times = time_in_turns(ways, runs, lambda table: digest(table) == expected)
    print("| Rows | Seconds | Rate, to bare Flight's |\n|---|--:|--:|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} | {times['Bare Flight'] / seconds:.0%} |")

    ways = {
        "bare Flight": query(cursor(bare), "SELECT 1"),
        "Volley": query(cursor(url), "SELECT 1"),
    }
    times = time_in_turns(ways, SMALL_RUNS, lambda table: table.column(0).to_pylist() == [1])
    print("\nSELECT 1:", ", ".join(f"{name} {it * 1000:.2f} ms" for name, it in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/peers/run fetch", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=7, help="the median counts (default: 7)")
    parser.add_argument("--volley", type=Path, help="the binary (default: build a release one)")
    arguments = parser.parse_args()
    os.environ.setdefault("RUST_LOG", "error")
    volley = arguments.volley or binary.build()
    with TemporaryDirectory(prefix="volley-fetch-") as scratch, ExitStack() as stack:
        measure(volley, arguments.rows, arguments.runs, Path(scratch), stack)


if __name__ == "__main__":
    main()
