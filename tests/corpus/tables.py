"""Writes the tables of `tables.sql` as Parquet."""

from pathlib import Path

import duckdb
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from . import FOLDER

FILES_PER_TABLE = 3
ROWS_PER_GROUP = 50


def write(folder: Path) -> list[Path]:
    """Returns a folder for each table, which has the table's name."""
    database = duckdb.connect()
    database.execute((FOLDER / "tables.sql").read_text(encoding="utf-8"))
    tables = [folder / name for (name,) in database.execute("SHOW TABLES").fetchall()]
    for table in tables:
        table.mkdir()
        rows = database.table(table.name).to_arrow_table()
        for file in range(FILES_PER_TABLE):
            start, end = (len(rows) * edge // FILES_PER_TABLE for edge in (file, file + 1))
            part = with_own_dictionaries(rows[start:end])
            pq.write_table(part, table / f"{file}.parquet", row_group_size=ROWS_PER_GROUP)
    return tables


def with_own_dictionaries(rows: pa.Table) -> pa.Table:
    columns = [
        column.cast(pa.string()).dictionary_encode()
        if pa.types.is_dictionary(column.type)
        else column
        for column in rows.columns
    ]
    return pa.table(columns, names=rows.column_names)
