import os
import subprocess

import pytest

VOLLEY = os.environ["VOLLEY_BINARY"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A cluster of two executors, with one slot each."""
    command = [VOLLEY, "cluster", "--exit-with-stdin", "--executors", "2", "--cores", "1"]
    command += ["--bind", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("cluster"), **pipes) as cluster:
        yield cluster.stdout.readline().split()[2]
