"""Runs a benchmark suite on Volley and its peers, one after another on the same files."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import binary, chart, report, runner
from .engines import ENGINES
from .job import Job
from .times import EngineTimes

SUITES = ["tpch", "tpcds", "ops"]
ENGINE_CHOICES = [*binary.REPORT_KEYS, *ENGINES]


def engine_list(text: str) -> list[str]:
    engines = text.split(",")
    for engine in engines:
        if engine not in ENGINE_CHOICES:
            raise argparse.ArgumentTypeError(f"{engine!r} is none of {', '.join(ENGINE_CHOICES)}")
    return engines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/peers/run", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", default="tpch", choices=SUITES, help="the suite (default: tpch)")
    add("--shuffled", action="store_true", help="for tpch: tables with their rows in random order")
    add("--query-dir", metavar="DIR", help="for tpcds: the folder of .sql files")
    add("--scale", default="1", help="the scale factor (default: 1)")
    add("--data", default="volley-data", metavar="DIR", help="where data is kept (%(default)s)")
    add("--queries", help="only these queries, such as 1,6,9 or top_n,lag")
    add("--runs", type=int, default=3, help="runs of each query; the fastest counts (default: 3)")
    add("--executors", type=int, default=2, help="Volley's executors, Sail's workers (default: 2)")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for Volley")
    add(
        "--engines",
        type=engine_list,
        default=ENGINE_CHOICES,
        help=f"only some of {','.join(ENGINE_CHOICES)}",
    )
    add("--volley", type=Path, metavar="PATH", help="the binary (default: build a release one)")
    add("--json", type=Path, metavar="FILE", help="the report (default: peers.json by the tables)")
    add("--chart", type=Path, metavar="FILE", help="also draw the totals as SVG")
    return parser.parse_args()


def bench_arguments(arguments: argparse.Namespace) -> list[str]:
    """The suite and the flags shared with `volley bench`, which validates them."""
    names = ("scale", "data", "query-dir", "queries", "runs", "executors")
    values = {name: getattr(arguments, name.replace("-", "_")) for name in names}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    if arguments.shuffled:
        flags.append("--shuffled")
    return [arguments.suite, *flags, *(f"--set={setting}" for setting in arguments.set)]


def prepare_job(arguments: argparse.Namespace, scratch: Path) -> Job:
    volley = arguments.volley.resolve() if arguments.volley else binary.build()
    workload_file = scratch / "workload.json"
    workload_file.write_text(binary.prepare(volley, bench_arguments(arguments)))
    return Job(
        volley=volley,
        workload=json.loads(workload_file.read_text()),
        workload_file=workload_file,
        scratch=scratch,
        runs=arguments.runs,
        executors=arguments.executors,
        volley_settings=arguments.set,
    )


def time_all(arguments: argparse.Namespace, job: Job) -> list[EngineTimes]:
    results = []
    if built_in := [name for name in binary.REPORT_KEYS if name in arguments.engines]:
        results += binary.time_engines(built_in, bench_arguments(arguments), job)
    for name, engine in ENGINES.items():
        if name in arguments.engines:
            results.append(runner.time_engine(engine, job))
    return results


def main() -> int:
    arguments = parse_arguments()
    # Volley and Sail would both log every query.
    os.environ.setdefault("RUST_LOG", "error")
    with TemporaryDirectory(prefix="volley-peers-") as scratch:
        job = prepare_job(arguments, Path(scratch))
        results = time_all(arguments, job)
    print(report.markdown(results, job))
    report.write_json(results, job, arguments.json or Path(job.workload["folder"], "peers.json"))
    if arguments.chart:
        chart.draw(results, report.title(job), arguments.chart)
    return 1 if any(times.failures for times in results) else 0


# Not in a `__main__.py`: spawned processes skip that file, and PySpark then assumes a doctest.
if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
