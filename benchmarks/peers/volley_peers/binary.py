"""The `volley` binary: building it, and the parts of the comparison that it runs itself."""

import json
import subprocess
from pathlib import Path

from .job import Job
from .times import EngineTimes

CHECKOUT = Path(__file__).resolve().parents[3]

REPORT_KEYS = {"volley": "volley", "datafusion": "baseline"}
"""The engines that `volley bench` times, and where its report has them."""


def build() -> Path:
    subprocess.run(["cargo", "build", "--release"], cwd=CHECKOUT, check=True)
    metadata = subprocess.check_output(
        ["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=CHECKOUT
    )
    return Path(json.loads(metadata)["target_directory"], "release", "volley")


def prepare(volley: Path, bench_arguments: list[str]) -> str:
    """Makes the data and the right answers, and returns the workload as JSON."""
    return subprocess.check_output([volley, "bench", *bench_arguments, "--prepare"], text=True)


def time_engines(engines: list[str], bench_arguments: list[str], job: Job) -> list[EngineTimes]:
    report_file = job.scratch / "report.json"
    command = [str(job.volley), "bench", *bench_arguments, f"--json={report_file}"]
    if "datafusion" in engines:
        command.append("--baseline")
    # A wrong answer also fails the command, but leaves a report that says which.
    status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if not report_file.exists():
        error = f"`volley bench` exited with status {status} and no report"
        return [EngineTimes.never_finished(engine, job.query_names, error) for engine in engines]
    report = json.loads(report_file.read_text())
    return [EngineTimes.from_json(report[REPORT_KEYS[engine]]) for engine in engines]
