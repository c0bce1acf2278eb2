"""`python -m tests.corpus` writes DuckDB's answers into the corpus."""

from pathlib import Path
from tempfile import TemporaryDirectory

from . import FILES, reference, tables

with TemporaryDirectory() as folder:
    database = reference.connect(tables.write(Path(folder)))
    for file in FILES:
        file.write_text(reference.with_answers(database, file), encoding="utf-8")
