"""The comparison as a Markdown table and as JSON."""

import json
from dataclasses import asdict
from pathlib import Path

from .engines import ENGINES
from .job import Job
from .times import EngineTimes


def title(job: Job) -> str:
    return f"{job.workload['suite']} at scale {job.workload['scale']:g} on {job.cores} cores"


def markdown(results: list[EngineTimes], job: Job) -> str:
    rows = [["Seconds", *(times.engine for times in results)], ["---", *["--:"] * len(results)]]
    for index, name in enumerate(job.query_names):
        rows.append([name, *(number(times.queries[index].fastest, 3) for times in results)])
    totals = [times.total_seconds for times in results]
    rows.append(["**Total**", *(number(total, 2) for total in totals)])
    duckdb = {times.engine: times.total_seconds for times in results}.get(ENGINES["duckdb"].name)
    if duckdb is not None:
        ratios = [None if total is None else total / duckdb for total in totals]
        rows.append(["**Ratio to DuckDB**", *(number(ratio, 2) for ratio in ratios)])

    heading = f"{title(job)}, fastest of {job.runs}, every answer checked."
    lines = [heading, "", *(f"| {' | '.join(row)} |" for row in rows)]
    if failures := [line for times in results for line in failure_lines(times)]:
        lines += ["", *failures]
    return "\n".join(lines)


def number(value: float | None, places: int) -> str:
    return "failed" if value is None else f"{value:.{places}f}"


def failure_lines(times: EngineTimes) -> list[str]:
    names_by_error: dict[str | None, list[str]] = {}
    for query in times.failures:
        names_by_error.setdefault(query.error, []).append(query.name)
    return [
        f"- {times.engine} failed {', '.join(names)}: {error}"
        for error, names in names_by_error.items()
    ]


def write_json(results: list[EngineTimes], job: Job, path: Path) -> None:
    report = {
        "suite": job.workload["suite"],
        "scale": job.workload["scale"],
        "machine": job.workload["machine"],
        "executors": job.executors,
        "volley_settings": job.volley_settings,
        "runs": job.runs,
        "engines": [asdict(times) | {"total_seconds": times.total_seconds} for times in results],
    }
    path.write_text(json.dumps(report, indent=2) + "\n")
