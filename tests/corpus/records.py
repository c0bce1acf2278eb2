"""The part of the sqllogictest format that the corpus uses: queries, with a row on each line.

Where the dialects spell a query differently, an `onlyif duckdb` record is followed by its
`skipif duckdb` twin, and both carry DuckDB's answer.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, time
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path

ONLY_DUCKDB = "onlyif duckdb\n"
NOT_DUCKDB = "skipif duckdb\n"

RECORD = re.compile(
    rf"(?P<comment>(?:#.*\n)*)(?P<condition>{ONLY_DUCKDB}|{NOT_DUCKDB}|)"
    r"query(?: (?P<types>[IRT]+))?(?P<rowsort> rowsort)?\n"
    r"(?P<sql>(?:.+\n)+?)(?:----\n(?P<rows>(?:.+\n)*))?"
)


@dataclass(frozen=True)
class Record:
    place: str
    comment: str
    condition: str
    types: str
    rowsort: bool
    sql: str
    rows: list[str]

    def __str__(self) -> str:
        header = f"query {self.types}{' rowsort' if self.rowsort else ''}"
        lines = [header, self.sql, "----", *self.rows]
        return self.comment + self.condition + "".join(f"{line}\n" for line in lines)

    def lines(self, rows: Iterable[Iterable[object]]) -> list[str]:
        """An engine's answer, as this record would hold it."""
        cells = [[text(value) for value in row] for row in rows]
        return [" ".join(row) for row in (sorted(cells) if self.rowsort else cells)]


def read(file: Path) -> Iterator[Record]:
    line = 1
    for block in file.read_text(encoding="utf-8").rstrip("\n").split("\n\n"):
        place = f"{file.name}:{line}"
        parts = RECORD.fullmatch(block + "\n")
        if parts is None:
            raise ValueError(f"{place} is not a query record")
        yield Record(
            place,
            parts["comment"],
            parts["condition"],
            parts["types"] or "",
            parts["rowsort"] is not None,
            parts["sql"].rstrip(),
            (parts["rows"] or "").splitlines(),
        )
        line += block.count("\n") + 2


def text(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float() | Decimal():
            return number(Decimal(str(value)))
        case date() | time():
            return value.isoformat()
        case bytes():
            return text(value.hex())
        case list():
            return f"[{', '.join(map(text, value))}]"
        case dict():
            return text(tuple(value.items()))
        case tuple():
            return "{" + ", ".join(f"{key}: {text(item)}" for key, item in value) + "}"
        case _:
            return str(value) or "(empty)"


def number(value: Decimal) -> str:
    """To three places, since the engines give averages and quotients different types."""
    context = Context(prec=80, rounding=ROUND_HALF_UP)
    # Rounding twice keeps a float's last bit from deciding a tie.
    for places in ("1e-9", "1e-3"):
        value = context.quantize(value, Decimal(places))
    return f"{context.normalize(context.plus(value)):f}"
