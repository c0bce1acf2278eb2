"""Reads the sqllogictest files of `tests/sql`, and asks their queries of DuckDB and of Volley."""

from pathlib import Path

FOLDER = Path(__file__).parent.parent / "sql"
FILES = sorted(FOLDER.glob("*.slt"))
