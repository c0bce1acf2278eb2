"""A Flight server that does nothing but send batches from memory: the floor for any SQL server."""

import os
import sys
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import flight


class BareServer(flight.FlightServerBase):  # type: ignore[misc]
    """Answers a query that ends in `1` with one row, and any other with the whole table."""

    def __init__(self, table: pa.Table) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self.tables = {b"all": table, b"one": pa.table({"one": [1]})}

    def get_flight_info(self, _: Any, descriptor: Any) -> Any:
        if b"SELECT" not in descriptor.command:
            raise NotImplementedError
        ticket = b"one" if descriptor.command.endswith(b"1") else b"all"
        endpoints = [flight.FlightEndpoint(ticket, [])]
        return flight.FlightInfo(self.tables[ticket].schema, descriptor, endpoints)

    def do_get(self, _: Any, ticket: Any) -> Any:
        return flight.RecordBatchStream(self.tables[ticket.ticket])


if __name__ == "__main__":
    with pa.OSFile(sys.argv[1]) as file:
        server = BareServer(pa.ipc.open_file(file).read_all())
    print(f"grpc://127.0.0.1:{server.port}", flush=True)
    sys.stdin.read()
    # A shutdown would wait for streams that nobody reads.
    os._exit(0)
