"""Two clients that fetch a result: as a query, or as partitions that are computed beforehand."""

from collections.abc import Callable
from contextlib import ExitStack

import pyarrow as pa  # type: ignore[import-untyped]
from adbc_driver_flightsql import dbapi
from google.protobuf import any_pb2, wrappers_pb2  # type: ignore[import-untyped]
from pyarrow import flight

Fetch = Callable[[], pa.Table]


class AdbcReader:
    NAME = "ADBC"

    def __init__(self, url: str, stack: ExitStack) -> None:
        connection = stack.enter_context(dbapi.connect(url, autocommit=True))
        self.cursor = stack.enter_context(connection.cursor())

    def query(self, sql: str) -> Fetch:
        return lambda: self.cursor.execute(sql).fetch_arrow_table()

    def kept(self, sql: str) -> Fetch:
        self.cursor.executescript("SET volley.parallel_results = true")
        partitions, _ = self.cursor.adbc_execute_partitions(sql)

        def read(partition: bytes) -> pa.Table:
            self.cursor.adbc_read_partition(partition)
            return self.cursor.fetch_arrow_table()

        return lambda: pa.concat_tables(map(read, partitions))


class FlightReader:
    NAME = "PyArrow Flight"

    def __init__(self, url: str, stack: ExitStack) -> None:
        self.stack = stack
        self.client = stack.enter_context(flight.connect(url))

    def endpoints(self, sql: str, *headers: tuple[bytes, bytes]) -> list[flight.FlightEndpoint]:
        # Flight SQL's command has the layout of a message that is one string.
        command = any_pb2.Any(
            type_url="type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery",
            value=wrappers_pb2.StringValue(value=sql).SerializeToString(),
        )
        descriptor = flight.FlightDescriptor.for_command(command.SerializeToString())
        options = flight.FlightCallOptions(headers=list(headers))
        return list(self.client.get_flight_info(descriptor, options).endpoints)

    def query(self, sql: str) -> Fetch:
        return lambda: self.client.do_get(self.endpoints(sql)[0].ticket).read_all()

    def kept(self, sql: str) -> Fetch:
        parts = [
            (self.stack.enter_context(flight.connect(endpoint.locations[0])), endpoint.ticket)
            for endpoint in self.endpoints(sql, (b"volley.parallel_results", b"true"))
        ]
        return lambda: pa.concat_tables(it.do_get(ticket).read_all() for it, ticket in parts)
