"""What the demo shows. Every line of output comes from the command above it."""

import re
from itertools import count

import click

from admission.demo.stage import Stage, stage

_REFUSED, _ASKS, _STOPPED = 77, 3, 128 + 15

_AGENT = """
echo "My task: $(cat)"
echo "I was steered: $(remote-child-worker steering --wait 1m)"
remote-child-worker permit 'edit:greeting.py' || exit 1
sed 's/Helo/Hello/' greeting.py > fixed && mv fixed greeting.py
echo "Fixed."
"""
_DAWDLER = "remote-child-worker ask 'Which one first?'"


def tell() -> None:
    click.echo(
        "GitHub is simulated here, by a stand-in on loopback that signs real tokens, and the agent is a\n"
        "shell script. The commands, the service, the relay and the workers are the real ones."
    )
    with stage() as scene:
        _play(scene)
    click.echo(
        "\nNothing is left running. To do this with GitHub itself, run `remote-child init` in a clone."
    )


def _play(scene: Stage) -> None:
    numbers = count(1)

    def step(title: str) -> None:
        click.secho(f"\n{next(numbers)}. {title}", fg="cyan", bold=True)

    step("Hand over a task. GitHub gets an invitation, and never the task.")
    scene.type("spawn 'Fix the typo in the greeting' --name typo")
    run = scene.dispatched()
    invitation = run.inputs["invitation"]

    step("A job from another run has copied the invitation. It is refused, and runs nothing.")
    scene.finish_job(scene.start_job(scene.github.job(), invitation, _AGENT), status=_REFUSED)

    step("The right job is admitted, through a relay that can read none of this. Steer it.")
    worker = scene.start_job(run.job(), invitation, _AGENT)
    scene.type("steer typo 'Keep the public API' --wait 1m")

    step("It asks before it edits. Approve that.")
    (request,) = set(re.findall(r"req_\w+", scene.type("wait typo", status=_ASKS)))
    scene.type(f"approve {request}")
    scene.type("wait typo")
    scene.type("logs typo")
    scene.finish_job(worker)

    step("The invitation is spent, even for a job of the right run.")
    scene.finish_job(scene.start_job(run.job(), invitation, _AGENT), status=_REFUSED)
    run.finish()

    step("Stop another child. It is `cancelled` only once its worker says that its processes are gone.")
    scene.type("spawn 'Rewrite everything' --name rewrite")
    run = scene.dispatched()
    worker = scene.start_job(run.job(), run.inputs["invitation"], _DAWDLER)
    scene.type("wait rewrite", status=_ASKS)
    scene.type("stop rewrite --wait")
    scene.finish_job(worker, status=_STOPPED)
    scene.type("list")

    step("The first child's work came back as a patch. Apply it.")
    scene.type("diff typo")
    scene.type("apply typo")
