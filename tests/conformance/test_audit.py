"""The audit is kept for its time, and neither it nor the store holds a secret."""

import base64

from remote_child.protocol.frames import Message, Request
from remote_child.protocol.units import DAY
from tests.conformance.world import accepted, impostor


async def test_rows_are_kept_for_ninety_days_and_then_forgotten(world):
    await (await world.running("old")).report()
    story = await world.audit("old")
    await world.clock.advance(90 * DAY - 1)
    await (await world.running("new")).report()
    await world.service.upkeep.forget()
    assert await world.audit("old") == story

    await world.clock.advance(2)
    await world.service.upkeep.forget()
    assert (await world.audit("old"), len(await world.audit("new"))) == ([], len(story))
    assert (await world.show("old")).state == "completed"


async def test_each_decision_says_whose_it_was(world):
    worker, child = await world.running("job"), await world.child("job")
    await child.steer("Go left")
    await world.elapse(31)
    await worker.attach()
    await child.stop()
    await worker.report("cancelled")
    await world.retry("job")
    assert [(event.kind, event.by) for event in await world.audit("job") if event.kind != "receipt"] == [
        ("invited", "parent:default"),
        ("admitted", "worker"),
        ("started", "worker"),
        ("steer", "parent:default"),
        ("disconnected", "service"),
        ("attached", "worker"),
        ("stop", "parent:default"),
        ("ended", "worker"),
        ("retried", "parent:default"),
        ("invited", "parent:default"),
    ]


async def test_no_secret_reaches_the_store_the_audit_a_log_or_a_refusal(world, caplog):
    secrets, said = [], []
    for worker in await world.invite(), world.worker(await world.parent.invite_by_proof("Work")):
        frame, spoiled = worker.admit_frame(), worker.admit_frame().proof + "x"
        said += [await worker.admit(proof=spoiled), await impostor(worker, secret=b"A near miss").admit()]
        lease = accepted(await worker.exchange(frame)).lease
        said.append(await worker.admit(request_id="another", proof=frame.proof))
        secrets += [
            worker.invitation.secret,
            b"A near miss",
            worker.invited.invitation,
            frame.proof,
            spoiled,
            lease,
        ]
    shown = repr((said, await world.audit(), await world.parent.children(), caplog.text))
    everything = await world.database.contents(world) + shown.encode()
    for secret in secrets:
        forms = (
            [secret, base64.b64encode(secret), secret.hex().encode()]
            if isinstance(secret, bytes)
            else [secret[-40:].encode()]
        )
        assert not any(form in everything for form in forms)


async def test_the_audit_holds_no_task_message_or_output(world):
    worker, child = await world.running("job", task="Private task"), await world.child("job")
    await child.steer("Private steer")
    await worker.send(Message("Private message"))
    await world.elapse(1)
    await worker.send(Request("question", "Private question", 60))
    await world.parent.answer((await child.show()).requests[0].id, "Private answer")
    await worker.write(b"Private output")
    await worker.report(summary="Private summary")
    assert "Private" not in repr(await world.audit())
