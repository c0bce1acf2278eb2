"""DuckDB's answers."""

from dataclasses import replace
from pathlib import Path

import duckdb

from . import records

# Where SQL leaves the choice to the engine, DuckDB is set to choose as DataFusion does.
SETTINGS = {"integer_division": True, "default_null_order": "nulls_last_on_asc_first_on_desc"}


def connect(tables: list[Path]) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect()
    for name, value in SETTINGS.items():
        database.execute(f"SET {name} = ?", [value])
    for table in tables:
        database.read_parquet(f"{table}/*.parquet").create_view(table.name)
    return database


def with_answers(database: duckdb.DuckDBPyConnection, file: Path) -> str:
    """The text of `file`, with every answer asked anew."""
    answered: list[records.Record] = []
    for record in records.read(file):
        follows_twin = bool(answered) and answered[-1].condition == records.ONLY_DUCKDB
        if follows_twin != (record.condition == records.NOT_DUCKDB):
            raise ValueError(f"{record.place}: twins come in pairs, with DuckDB's first")
        try:
            result = database.sql(answered[-1].sql if follows_twin else record.sql)
            rows = record.lines(result.fetchall())
        except duckdb.Error as error:
            raise ValueError(f"{record.place}: {error}") from None
        types = "".join(type_letter(column.id) for column in result.types)
        answered.append(replace(record, types=types, rows=rows))
    return "\n".join(map(str, answered))


def type_letter(name: str) -> str:
    if name.endswith(("int", "integer")):
        return "I"
    return "R" if name in ("float", "double", "decimal") else "T"
