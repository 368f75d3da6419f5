"""The system calls of the real service, read from strace."""

import re
import shutil
import subprocess

import pytest


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_admission_is_synced_before_admitted_is_written(laptop, github):
    log = laptop.work / "trace"
    calls = "trace=pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg"
    strace = ("strace", "--follow-forks", "--decode-fds", "--string-limit=65536", "-e", calls, "-o", log)
    service = laptop.start(*strace, "remote-child", "serve", stderr=subprocess.PIPE)
    assert service.stderr.readline().startswith(b"Serving")
    job = github.job()
    worker = laptop.start("remote-child-worker", "--", "true", env=laptop.job_env(job, laptop.invite(job)))
    assert worker.wait() == 0
    laptop.run("shutdown")
    service.wait()

    lines = log.read_text().splitlines()
    # ADMITTED is the first sealed reply, and the admission is the first page to hold its audit row.
    replied = next(n for n, line in enumerate(lines) if "application/octet-stream" in line)
    written = next(n for n, line in enumerate(lines) if "-wal>" in line and r"\"kind\":\"admitted\"" in line)
    began = next(n for n in range(written, len(lines)) if re.search(r"f(data)?sync\(\d+<.*-wal>", lines[n]))
    thread = lines[began].split()[0]
    finished = next(n for n in range(began, len(lines)) if re.match(rf"{thread} .*sync.* = 0$", lines[n]))
    assert written < finished < replied
