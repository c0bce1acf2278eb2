"""The ADBC driver from PyPI against a real cluster."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import ConnectionOptions, DatabaseOptions, dbapi
from conftest import VOLLEY, write_numbers


@pytest.fixture
def cursor(url):
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def rows(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    return cursor.fetchall()


def test_tpch_answers_are_right_in_stages(cursor, tmp_path):
    prepare = [VOLLEY, "bench", "tpch", "--scale", "0.01", "--prepare", "--data", tmp_path]
    workload_file, result = tmp_path / "workload.json", tmp_path / "result.arrow"
    workload_file.write_bytes(subprocess.check_output(prepare))
    workload = json.loads(workload_file.read_text())
    for statement in [*workload["setup"], "SET volley.small_query_bytes = 0"]:
        cursor.execute(statement)
    assert len(workload["queries"]) == 22
    for query in workload["queries"]:
        cursor.execute(query["sql"])
        table = cursor.fetch_arrow_table()
        with pa.ipc.new_file(result, table.schema) as writer:
            writer.write_table(table)
        check = [VOLLEY, "bench", "check", workload_file, query["name"], result]
        assert subprocess.call(check) == 0, query["name"]


def test_parameters_keep_their_values(cursor):
    above = "SELECT value FROM generate_series(1, 5) WHERE value > ?"
    assert rows(cursor, above, (3,)) == [(4,), (5,)]
    assert rows(cursor, above, (4.5,)) == [(5,)]
    values = ("it's; --", Decimal("1.25"), date(2020, 2, 29), None)
    assert rows(cursor, "SELECT $1 a, $2 b, $3 c, $4 d", values) == [values]


def test_a_setting_lasts_for_its_connection_alone(url, cursor):
    show = "SHOW volley.shuffle_partitions"
    cursor.execute("SET volley.shuffle_partitions = 5")
    assert rows(cursor, show)[0][1] == "5"
    with dbapi.connect(url, autocommit=True) as other, other.cursor() as other_cursor:
        assert rows(other_cursor, show)[0][1] is None


def test_an_empty_result_has_its_columns(cursor):
    cursor.execute("SELECT value, 'x' || value AS label FROM range(9) WHERE value < 0")
    table = cursor.fetch_arrow_table()
    assert (table.num_rows, table.schema.types) == (0, [pa.int64(), pa.string()])


def test_a_result_may_be_larger_than_the_drivers_message_limit(cursor):
    cursor.execute("SELECT repeat('x', 5000) || value FROM range(10000)")
    assert cursor.fetch_arrow_table().nbytes > 50_000_000


def test_a_result_is_fetched_over_the_connection_that_asked_for_it(cursor):
    # An address that the server names may be one that a driver cannot reach, or parse.
    [endpoint], _ = cursor.adbc_execute_partitions("SELECT 7")
    assert b"://" not in endpoint
    cursor.adbc_read_partition(endpoint)
    assert cursor.fetchall() == [(7,)]


def test_errors_name_their_cause(cursor):
    with pytest.raises(dbapi.ProgrammingError, match="nowhere"):
        cursor.execute("SELECT * FROM nowhere")
    with pytest.raises(dbapi.Error, match="Divide by zero"):
        rows(cursor, "SELECT 1 / value FROM range(3)")


def test_the_catalog_can_be_listed(cursor):
    cursor.execute("CREATE VIEW answer AS SELECT 42 AS n")
    schema = cursor.connection.adbc_get_table_schema("answer", db_schema_filter="public")
    assert schema.names == ["n"]
    [catalog] = cursor.connection.adbc_get_objects().read_all().to_pylist()
    schemas = {it["db_schema_name"]: it for it in catalog["catalog_db_schemas"]}
    assert [it["table_name"] for it in schemas["public"]["db_schema_tables"]] == ["answer"]


@pytest.mark.parametrize("columns", ["moment", "moment, tags"])
def test_timestamps_as_spark_writes_them_keep_far_dates(cursor, tmp_path, columns):
    moments = [datetime(1, 1, 1), datetime(2020, 2, 29, 1, 2, 3, 4), datetime(9999, 12, 31)]
    table, path = pa.table({"moment": moments, "tags": [[1]] * 3}), tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert [row[0] for row in rows(cursor, f"SELECT {columns} FROM '{path}'")] == moments


ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000)"
PARALLEL = {"parallel_results": "true", "small_query_bytes": 0, "shuffle_partitions": 4}


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline


def read_in_parallel(connect, folder):
    """The numbers below 50,000, each partition read by a connection of its own."""
    groups = f"SELECT DISTINCT n FROM '{write_numbers(folder)}'"
    with connect() as connection, connection.cursor() as cursor:
        for name, value in PARALLEL.items():
            cursor.execute(f"SET volley.{name} = {value}")
        executors = [url.encode() for (url,) in rows(cursor, "SELECT url FROM system.executors")]
        partitions, _ = cursor.adbc_execute_partitions(groups)
        assert len(rows(cursor, groups)) == cursor.rowcount == 50000
    assert len(partitions) > 1
    numbers = []
    for partition in partitions:
        assert any(executor in partition for executor in executors)
        with connect() as connection, connection.cursor() as cursor:
            cursor.adbc_read_partition(partition)
            numbers += [n for (n,) in cursor.fetchall()]
    return sorted(numbers)


def test_partitions_are_read_apart(url, tmp_path):
    assert read_in_parallel(lambda: dbapi.connect(url, autocommit=True), tmp_path) == list(
        range(50000)
    )


def test_a_query_is_polled_with_its_progress(cursor):
    statement = cursor.adbc_statement
    statement.set_options(**{"adbc.statement.exec.incremental": "true"})
    statement.set_sql_query("SELECT sum(value) FROM range(1000000)")
    partitions = []
    while found := statement.execute_partitions()[0]:
        partitions += found
        assert statement.get_option_float("adbc.statement.exec.progress") == 1
    [partition] = partitions
    with cursor.connection.cursor() as reader:
        reader.adbc_read_partition(partition)
        assert reader.fetchall() == [(499999500000,)]


def test_a_query_is_cancelled(url, cursor):
    state = f"SELECT state FROM system.queries WHERE sql = '{ENDLESS}'"
    with dbapi.connect(url, autocommit=True) as other, other.cursor() as running:
        with ThreadPoolExecutor() as threads:
            outcome = threads.submit(rows, running, ENDLESS)
            until(lambda: rows(cursor, state) == [("running",)])
            running.adbc_cancel()
            assert "cancel" in str(outcome.exception()).lower()
        until(lambda: rows(cursor, state) == [("cancelled",)])


def test_session_options_are_settings(cursor):
    connection = cursor.connection
    cursor.execute("CREATE SCHEMA chosen")
    assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == (
        "volley",
        "public",
    )
    connection.adbc_current_db_schema = "chosen"
    cursor.execute("CREATE VIEW here AS SELECT 1")
    assert rows(cursor, "FROM chosen.here") == [(1,)]

    name, options = "volley.shuffle_partitions", connection.adbc_connection
    key = ConnectionOptions.OPTION_SESSION_OPTION_PREFIX.value + name
    options.set_options(**{key: 3})
    assert rows(cursor, f"SHOW {name}")[0][1] == options.get_option(key) == "3"
    for refused in [{key: "many"}, {key + "x": 3}, {"adbc.connection.catalog": "other"}]:
        with pytest.raises(dbapi.Error, match="invalid"):
            options.set_options(**refused)
    options.set_options(**{ConnectionOptions.OPTION_ERASE_SESSION_OPTION_PREFIX.value + name: ""})
    assert rows(cursor, f"SHOW {name}")[0][1] is None


def test_an_update_runs_for_each_row_of_parameters_and_counts(cursor):
    cursor.executemany("SELECT * FROM range(9) WHERE value < ?", [(2,), (5,)])
    assert cursor.rowcount == 7


@pytest.mark.parametrize("login", ["password", "token"])
def test_tls_and_logins(secure, login):
    options = {DatabaseOptions.TLS_ROOT_CERTS.value: secure.ca.read_text()}
    logins = {
        "password": {"username": "reader", "password": "reader-password"},
        "token": {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {secure.token}"},
    }

    def connect(**wrong):
        return dbapi.connect(secure.url, options | logins[login] | wrong, autocommit=True)

    assert read_in_parallel(connect, secure.data) == list(range(50000))
    with connect() as connection, connection.cursor() as cursor:
        assert rows(cursor, "SHOW volley.parallel_results")[0][1] == "false"
        with pytest.raises(dbapi.Error, match="UNAUTHORIZED.*role write"):
            cursor.execute("CREATE SCHEMA s")
    wrong = {name: "Bearer wrong" for name in logins[login]}
    with pytest.raises(dbapi.Error, match="UNAUTHENTICATED"), connect(**wrong) as connection:
        connection.cursor().executescript("SELECT 1")
