"""Volley's answers, by way of `volley sql`."""

import json
import subprocess
from collections.abc import Iterator
from decimal import Decimal

from .records import Record

# Turns a hang into a failure.
PATIENCE_SECONDS = 600


def faults(command: list[str], setup: list[str], queries: list[Record]) -> Iterator[str]:
    """Describes each query that fails or answers wrongly, in a session that starts with `setup`."""
    while queries:
        script = ";\n".join([*setup, *(query.sql for query in queries)])
        process = subprocess.run(
            [*command, "--format", "json"],
            input=script,
            capture_output=True,
            check=False,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        # Each answer is a line; one that a failure cut short has no line end.
        answers = process.stdout.split("\n")[:-1]
        for query, answer in zip(queries, answers, strict=process.returncode == 0):
            # As pairs, because columns may share a name.
            rows = json.loads(answer, parse_float=Decimal, object_pairs_hook=tuple)
            found = query.lines((value for _, value in row) for row in rows)
            if found != query.rows:
                yield f"{query.place}: {query.sql}\nexpected {query.rows}\n   found {found}"
        if process.returncode == 0:
            return
        # A script stops at its first failure, so the rest needs another session.
        failed, *queries = queries[len(answers) :]
        yield f"{failed.place}: {failed.sql}\n{process.stderr}"
