import subprocess
import sys

COMMAND = [sys.executable, "-m", "pollensynth"]


def pollensynth(*arguments, cwd=None):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
