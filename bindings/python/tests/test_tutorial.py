"""Follows the tutorial as its reader would. The first line of each block says what to do with it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from conftest import PATIENCE

TUTORIAL = Path(__file__).parents[3] / "docs/tutorial.md"


def test_each_step_prints_what_the_tutorial_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    running = {}

    def finish(process, promised):
        for promise in promised:
            while promise not in (line := process.stdout.readline()):
                assert line, f"{process.args} has not printed {promise!r}"
        if process in running.values():
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0, process.args

    blocks = re.findall(r"```\w+\n# (.*?)\n(.*?)```", TUTORIAL.read_text(), re.S)
    assert len(blocks) == 10
    promises = {}
    try:
        for title, code in blocks:
            terminal, _, until = title.partition(", ")
            if not terminal.startswith("Terminal"):
                Path(title).write_text(code)
                continue
            if terminal in running:
                finish(running[terminal], promises[terminal])
                del running[terminal]
            promises[terminal] = [
                line for lines in re.findall(r"# prints (.*)", code) for line in lines.split(" | ")
            ]
            process = subprocess.Popen(["bash", "-ec", code], stdout=subprocess.PIPE, text=True)
            if until:
                running[terminal] = process
            else:
                finish(process, promises[terminal])
    finally:
        for process in running.values():
            process.kill()
