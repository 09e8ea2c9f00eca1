"""Run Python in a child process, for libraries that can take their whole process down."""

import os
import subprocess
import sys
from pathlib import Path


def start(*arguments: str | Path, stderr: int = subprocess.PIPE) -> subprocess.Popen[bytes]:
    """With pipes to it, and with the packages that this process has. It runs nothing from the current folder."""
    ours, folders = str(Path(__file__).parents[1]), list(filter(None, sys.path))
    search = os.pathsep.join(folders if ours in folders else [ours, *folders])
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"PYTHONPATH": search, "CUDA_VISIBLE_DEVICES": ""},
    )


def run(*arguments: str | Path, stdin: bytes) -> subprocess.CompletedProcess[bytes]:
    with start(*arguments) as child:
        try:
            stdout, stderr = child.communicate(stdin)
        finally:
            child.kill()
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)
