"""Whole processes: `remote-child list` against `vault version`, and the other commands beside it."""

import subprocess
import time
from statistics import median

import click
import uvloop

from bench import history, rig


@click.command(help=__doc__)
@click.option("--json", "as_json", is_flag=True)
def main(as_json):
    vault = rig.need("vault")
    rig.enter_loopback_namespace()
    commands = {"vault_version": [vault, "version"]} | {
        words.split()[0]: ["remote-child", *words.split()]
        for words in ("list", "show child-7", "logs child-7", "wait child-7", "audit child-7", "status")
    }
    times = {name: [] for name in commands}
    with rig.machine() as laptop:
        uvloop.run(history.fill(laptop, 1000))
        for _ in range(31):
            for name, command in commands.items():
                began = time.perf_counter()
                subprocess.run(command, env=laptop.env, capture_output=True, check=True)
                times[name].append(time.perf_counter() - began)
    figures = {f"{name}_ms": median(each) * 1000 for name, each in times.items()}
    rig.show(figures | {"list_ratio": figures["list_ms"] / figures["vault_version_ms"]}, as_json)


if __name__ == "__main__":
    main()
