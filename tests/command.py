"""The `pollensynth` command, as a test calls it."""

import io
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

from pollensynth.cli.app import main

COMMAND = [sys.executable, "-m", "pollensynth"]


def pollensynth(*arguments, cwd="."):
    """Run it in this process, which has paid for the imports already."""
    line, status = ["pollensynth", *map(str, arguments)], 0
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True, newline="") for _ in range(2))
    with chdir(cwd), patch.object(sys, "argv", line), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    if isinstance(status, str):
        print(status, file=err)
        status = 1
    return subprocess.CompletedProcess(
        line, status, *(each.buffer.getvalue().decode() for each in (out, err))
    )


def cold_start(*arguments, **options):
    """Run it in a process of its own, for a test of what only a new process shows."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_for(condition, alive=lambda: True):
    deadline = time.monotonic() + 300
    while not condition():
        assert alive() and time.monotonic() < deadline
        time.sleep(0.05)


def command_after(code):
    """The start of a command line that runs `code` first."""
    return [sys.executable, "-c", f"{code}\nfrom pollensynth.cli.app import main\nmain()"]
