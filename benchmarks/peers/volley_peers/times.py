"""Measurements, in the shape that `volley bench` writes as JSON."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass
class QueryTimes:
    name: str
    seconds: list[float] = field(default_factory=list)
    rows: int | None = None
    correct: bool = False
    error: str | None = None

    @property
    def fastest(self) -> float | None:
        """A query that failed in any run has no time."""
        return min(self.seconds) if self.correct else None


@dataclass
class EngineTimes:
    engine: str
    queries: list[QueryTimes]

    @classmethod
    def from_json(cls, times: dict[str, Any]) -> Self:
        return cls(times["engine"], [QueryTimes(**query) for query in times["queries"]])

    @classmethod
    def never_finished(cls, engine: str, query_names: list[str], error: str) -> Self:
        return cls(engine, [QueryTimes(name, error=error) for name in query_names])

    @property
    def failures(self) -> list[QueryTimes]:
        return [query for query in self.queries if not query.correct]

    @property
    def total_seconds(self) -> float | None:
        """The sum of each query's fastest run, if every answer was right."""
        if self.failures:
            return None
        return sum(min(query.seconds) for query in self.queries)
