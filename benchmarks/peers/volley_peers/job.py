"""What every engine is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict


class Table(TypedDict):
    name: str
    folder: str


class Query(TypedDict):
    name: str
    sql: str


class Machine(TypedDict):
    cores: int
    cpu: str | None


class Workload(TypedDict):
    """The parts read here of what `volley bench <suite> --prepare` prints."""

    suite: str
    scale: float
    machine: Machine
    folder: str
    tables: list[Table]
    setup: list[str]
    queries: list[Query]


@dataclass(frozen=True)
class Job:
    volley: Path
    workload: Workload
    workload_file: Path
    scratch: Path
    runs: int
    executors: int
    volley_settings: list[str]
    """Each is `name=value`."""

    @property
    def cores(self) -> int:
        return self.workload["machine"]["cores"]

    @property
    def query_names(self) -> list[str]:
        return [query["name"] for query in self.workload["queries"]]
