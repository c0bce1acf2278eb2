"""Arrow's JDBC driver against a real cluster. The tests themselves are in Java, under jdbc/.

VOLLEY_JDBC_DRIVERS lists the driver versions to test, with spaces between them.
VOLLEY_JDBC_ONLY runs only the Java tests whose `Class#method` contains it.
"""

import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import VOLLEY, write_numbers

DRIVERS = os.environ.get("VOLLEY_JDBC_DRIVERS", "18.3.0").split()
ONLY = os.environ.get("VOLLEY_JDBC_ONLY", "")
JARS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "volley" / "jars"
JUNIT = ("org.junit.platform", "junit-platform-console-standalone", "1.14.2")
# These JVMs live for seconds, too short for the optimising compiler to pay.
QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def jar(group, name, version):
    path = JARS / f"{name}-{version}.jar"
    if not path.exists():
        copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
        options = [f"-Dartifact={group}:{name}:{version}", f"-DoutputDirectory={JARS}"]
        JARS.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mvn", "-B", "-q", copy, *options], cwd=JARS, check=True, timeout=600)
    return path


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    javac = ["javac", *(f"-J{flag}" for flag in QUICK), "-encoding", "UTF-8", "-proc:none"]
    sources = Path(__file__).with_name("jdbc").glob("*.java")
    subprocess.run([*javac, "-cp", jar(*JUNIT), "-d", folder, *sources], check=True, timeout=120)
    return folder


@pytest.fixture(params=DRIVERS)
def junit(request, classes):
    """Runs some of the Java tests with one version of the driver, and fails if any fails."""
    driver = jar("org.apache.arrow", "flight-sql-jdbc-driver", request.param)

    def run(selection, **properties):
        command = ["java", *QUICK, "--add-opens=java.base/java.nio=ALL-UNNAMED"]
        # In UTC, a wall-clock time that is mistaken for an instant would go unseen.
        command += ["-Duser.timezone=America/Los_Angeles", f"-Dvolley.driver={request.param}"]
        command += [f"-Dvolley.{name}={value}" for name, value in properties.items()]
        command += ["-cp", os.pathsep.join(map(str, [classes, driver, jar(*JUNIT)]))]
        command += ["org.junit.platform.console.ConsoleLauncher", "execute", selection]
        command += [f"--scan-classpath={classes}", f"--include-methodname=.*{ONLY}.*"]
        command += ["--config=junit.jupiter.execution.timeout.default=60s"]
        command += ["--config=junit.jupiter.execution.timeout.thread.mode.default=separate_thread"]
        command += ["--disable-banner", "--disable-ansi-colors", "--details-theme=ascii"]
        command += [] if ONLY else ["--fail-if-no-tests"]
        if subprocess.call(command, timeout=600) != 0:
            pytest.fail("A Java test failed; its report is in the output.", pytrace=False)

    return run


def read_cells(path, answer):
    """The table that TpchTest wrote as text, with the types of the right answer."""
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    columns = {}
    for name, *cells in zip(*rows, strict=True):
        text = pa.array([None if cell == "\\N" else cell for cell in cells], pa.string())
        columns[name] = text.cast(answer.schema.field(name).type)
    return pa.table(columns)


def test_a_plain_connection(junit, url, tmp_path):
    prepare = [VOLLEY, "bench", "tpch", "--scale", "0.01", "--prepare", "--data", tmp_path]
    workload_file, result = tmp_path / "workload.json", tmp_path / "result.arrow"
    workload_file.write_bytes(subprocess.check_output(prepare))
    workload = json.loads(workload_file.read_text())
    (tmp_path / "setup.txt").write_text("\n".join(workload["setup"]))
    for query in workload["queries"]:
        (tmp_path / f"{query['name']}.sql").write_text(query["sql"])

    junit("--exclude-tag=secure", url=url, folder=tmp_path, numbers=write_numbers(tmp_path))

    if ONLY not in "TpchTest":
        return
    assert len(workload["queries"]) == 22
    for query in workload["queries"]:
        table = read_cells(tmp_path / f"{query['name']}.tsv", pa.ipc.open_file(query["answer"]))
        with pa.ipc.new_file(result, table.schema) as writer:
            writer.write_table(table)
        check = [VOLLEY, "bench", "check", workload_file, query["name"], result]
        assert subprocess.call(check) == 0, query["name"]


def test_tls_and_logins(junit, secure, capfd):
    numbers = write_numbers(secure.data)
    junit("--include-tag=secure", url=secure.url, ca=secure.ca, token=secure.token, numbers=numbers)
    assert "this is a Volley executor" not in capfd.readouterr().err
