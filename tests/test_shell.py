"""The shell in a terminal, judged by what is on the screen."""

import subprocess
import time

import pexpect
import pyte
import pytest
from conftest import VOLLEY

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
ROWS, COLUMNS = 60, 120


class Terminal:
    def __init__(self, folder, *arguments):
        environment = {"HOME": str(folder), "TERM": "xterm", "LANG": "C.UTF-8"}
        self.process = pexpect.spawn(
            VOLLEY, ["sql", *arguments], cwd=folder, env=environment, dimensions=(ROWS, COLUMNS)
        )
        self.process.delaybeforesend = None
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait(self, holds):
        deadline = time.monotonic() + 120
        while not holds(self.text):
            assert time.monotonic() < deadline, self.text
            try:
                self.stream.feed(self.process.read_nonblocking(1 << 16, 0.05))
            except pexpect.TIMEOUT:
                continue
        return self.text

    def type(self, keys, until):
        """Returns the screen once it ends with `until`."""
        self.process.send(keys)
        return self.wait(lambda text: text.endswith(until))

    def enter(self, entry):
        """Returns what the entry printed."""
        self.screen.reset()
        return self.type(entry + "\r", "\nvolley>")

    def quit(self):
        self.process.send(CTRL_D)
        self.process.expect(pexpect.EOF)
        assert self.process.wait() == 0


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "parcels.csv").write_text("id,grams,Home Town\n1,20,Aix\n2,30,Bly\n")
    terminal = Terminal(tmp_path)
    terminal.type("", "volley>")
    terminal.enter("CREATE EXTERNAL TABLE parcels STORED AS CSV LOCATION 'parcels.csv';")
    yield terminal
    terminal.process.close(force=True)


def test_a_statement_spans_lines_and_is_timed(shell):
    shown = shell.enter("SELECT sum(grams) AS total\rFROM parcels;")
    assert "| 50    |" in shown and "\n1 row in 0." in shown
    assert "Timing is off" in shell.enter(r"\timing")
    shell.enter(r"\format csv")
    assert shell.enter("SELECT 'a;b' AS t;").endswith("\nt\na;b\n1 row\nvolley>")
    shell.quit()


def test_backslash_commands_show_the_catalog_and_run_files(shell, tmp_path):
    assert "| public | parcels   | table |" in shell.enter(r"\d")
    assert "| grams       | Int64 " in shell.enter(r"\d parcels")
    assert "| Home Town " in shell.enter(r"\d 'parcels.csv'")
    assert "| public " in shell.enter(r"\dn")
    assert r"\? lists them" in shell.enter(r"\x")
    (tmp_path / "script.sql").write_text("SELECT 6 * 7;\nSELECT\n  gram FROM parcels;")
    shown = shell.enter(r"\i script.sql")
    assert "| 42 " in shown and "3 |   gram FROM parcels\n  |   ^^^^\n" in shown


def test_tab_completes_tables_columns_keywords_files_and_settings(shell):
    for keys, completed in [
        ("sel\t * FROM par\t", "select * FROM parcels"),
        ("FROM parcels p WHERE p.gr\t", "p.grams"),
        ("FROM public.pa\t WHERE hom\t", 'public.parcels WHERE "Home Town"'),
        ("FROM 'parcels.csv' ORDER BY gra\t", "BY grams"),
        ("FROM 'par\t", "'parcels.csv'"),
        ("SET volley.shu\t", "volley.shuffle_partitions"),
        ("\\ti\t", r"\timing"),
    ]:
        shell.type(keys, completed)
        shell.type(CTRL_C, "\nvolley>")


def test_a_long_query_has_a_bar_and_is_cancelled(shell):
    shell.enter("SET volley.small_query_bytes = 0;")
    endless = "SELECT sum(value) FROM range(1000000000000000) WHERE value > (SELECT max(id) FROM parcels);"
    shell.process.send(endless + "\r")
    shell.wait(lambda text: "[=====" in text and "%" in text)
    shown = shell.type(CTRL_C, "Cancelled\nvolley>")
    assert "[=====" not in shown
    while "| cancelled |" not in shell.enter("SELECT state FROM system.queries;"):
        assert "| running |" in shell.text


def test_history_is_kept_without_credentials(shell, tmp_path):
    shell.enter("SELECT 1 +\r2;")
    shell.enter("SET aws.secret_access_key = 'hunter2';")
    shell.type(UP, "'hunter2';")
    shell.type(CTRL_C, "\nvolley>")
    shell.quit()
    history = tmp_path / ".local/state/volley/history"
    assert "hunter2" not in history.read_text() and history.stat().st_mode & 0o077 == 0

    later = Terminal(tmp_path)
    later.type("", "volley>")
    later.type(UP, "key = '***';")
    later.type(UP, "SELECT 1 +\n2;")
    assert "| 3 " in later.enter("")
    later.quit()


def test_a_password_is_asked_for_and_not_shown(secure, tmp_path):
    shell = Terminal(tmp_path, "--url", secure.url, "--tls-ca", str(secure.ca), "--user", "reader")
    shell.type("", "Password for reader:")
    assert shell.process.waitnoecho(120)
    assert "reader-password" not in shell.type("reader-password\r", "volley>")
    assert "needs the role write" in shell.enter("CREATE SCHEMA s;")
    shell.quit()


def test_bash_completes_commands_and_flags():
    script = f"""source <({VOLLEY} completions bash)
        COMP_WORDS=(volley sql --for); COMP_CWORD=2; _volley volley --for sql; echo $COMPREPLY"""
    assert subprocess.check_output(["bash", "-c", script], text=True) == "--format\n"
