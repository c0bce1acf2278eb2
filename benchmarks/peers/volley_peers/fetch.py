"""Times a large result and `SELECT 1`, beside a bare Flight server with the same batches."""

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

from . import binary
from .readers import AdbcReader, Fetch, FlightReader

SMALL_RUNS = 1000
MIXED = """
    SELECT i AS id, (hash(i) % 1000)::INT AS kind, hash(i, 1) / 1e9 AS reading,
           ((hash(i, 2) % 100000) / 100)::DECIMAL(12, 2) AS price,
           DATE '2020-01-01' + (i % 2000)::INT AS day, make_timestamp(i * 1000003) AS moment,
           i % 3 = 0 AS flag, 'town ' || hash(i, 3) % 500 AS town,
           CASE WHEN i % 10 > 0 THEN md5(i::TEXT) END AS note
    FROM range($rows) AS numbers(i)"""


@contextmanager
def server(*command: str | Path) -> Iterator[str]:
    """The URL of a server that exits when its standard input closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        assert it.stdout
        yield next(word for word in it.stdout.readline().split() if word.startswith("grpc://"))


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
    parquet, batches = scratch / "mixed.parquet", scratch / "mixed.arrow"
    duckdb.execute(f"COPY ({MIXED}) TO $file", {"rows": rows, "file": str(parquet)})
    expected = digest(duckdb.read_parquet(str(parquet)).to_arrow_table())
    ports = ["--bind=127.0.0.1:0", "--http=127.0.0.1:0", f"--state={scratch}"]
    url = stack.enter_context(server(volley, "cluster", "--exit-with-stdin", *ports))
    sql = f"SELECT * FROM '{parquet}'"
    table = FlightReader(url, stack).query(sql)()
    with pa.ipc.new_file(batches, table.schema) as writer:
        writer.write_table(table)
    print(f"{rows:,} rows, {table.nbytes / 1e6:.0f} MB\n")
    del table
    bare = stack.enter_context(server(sys.executable, "-Bm", "volley_peers.bare_flight", batches))

    print("| Reader | Rows | Seconds | Rate, to bare Flight's |\n|---|---|--:|--:|")
    for reader in (FlightReader, AdbcReader):
        with ExitStack() as connections:
            ways = {
                "Bare Flight": reader(bare, connections).query(sql),
                "Computed, from the executors": reader(url, connections).kept(sql),
                "Scanned, through the scheduler": reader(url, connections).query(sql),
            }
            times = time_in_turns(ways, runs, lambda table: digest(table) == expected)
        for name, seconds in times.items():
            rate = times["Bare Flight"] / seconds
            print(f"| {reader.NAME} | {name} | {seconds:.2f} | {rate:.0%} |")

    servers = {"bare Flight": bare, "Volley": url}
    ways = {name: AdbcReader(it, stack).query("SELECT 1") for name, it in servers.items()}
    times = time_in_turns(ways, SMALL_RUNS, lambda table: table.column(0).to_pylist() == [1])
    print("\nSELECT 1 over ADBC:", *(f"{name} {it * 1000:.2f} ms;" for name, it in times.items()))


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
