"""`pip install` with this script's arguments, sparing it the index where that is PyPI.

Reading index pages is most of pip's work, and the lock already knows where PyPI keeps each file. pip checks
the hashes either way.
"""

import gc
import io
import os
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

_LINKS = Path(__file__).with_name("wheels.html")


def main(arguments: list[str]) -> None:
    gc.disable()  # this process is short, and collecting would cost a tenth of its time
    direct = ["--no-index", "--find-links", _LINKS.as_uri(), "--retries=0", "--timeout=5"]
    if not _uses_pypi():
        sys.exit(_pip("install", *arguments))
    if _pip("install", *arguments, *direct):
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-Im", "pip", "install", *arguments])


def _uses_pypi() -> bool:
    os.environ["PIP_NO_INPUT"] = "1"  # a listing that lacks this was silenced, and proves nothing
    with redirect_stdout(io.StringIO()) as listing:
        _pip("config", "list")
    settings = set(re.findall(r"(?m)^\S+\.([\w-]+)=", listing.getvalue()))
    return "no-input" in settings and not settings & {"index-url", "pypi-url", "no-index"}


def _pip(*arguments: str) -> int:
    sys.argv = ["pip", *arguments]
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return int(bool(end.code))
    return 0


if __name__ == "__main__":
    main(sys.argv[1:])
