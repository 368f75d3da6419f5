"""What a worker reports is kept as reported, and only what was checked is called verified."""

from remote_child.protocol.errors import Code
from remote_child.protocol.frames import Checkpoint, Meter, Output, Put
from remote_child.protocol.limits import CHUNK
from remote_child.protocol.values import Blob, Usage
from tests.conformance.world import accepted, raises, refused


async def test_a_checkpoint_with_a_false_hash_is_refused_and_the_last_good_one_stays(world):
    worker = await world.running("job")
    accepted(await worker.upload("plan", b"Good", Checkpoint))
    claimed = Blob.of(b"Said")
    accepted(await worker.send(Put(claimed, 0, b"Sent")))
    refused(await worker.send(Checkpoint("plan", claimed)), Code.HASH_MISMATCH)
    await worker.report("error")
    assert accepted(await (await world.retry("job")).admit()).checkpoints == {"plan": Blob.of(b"Good")}


async def test_naming_anothers_blob_is_no_way_to_get_it(world):
    owner, other = await world.running(), await world.running()
    await owner.upload("plan", b"The plan")
    refused(await other.send(Checkpoint("plan", Blob.of(b"The plan"))), Code.HASH_MISMATCH)


async def test_chunks_need_no_order(world, tmp_path):
    worker, data = await world.running("job"), b"a" * CHUNK + b"b"
    refused(await worker.send(Put(Blob.of(data), 0, b"a")), Code.INVALID)
    for index, piece in (1, b"b"), (0, data[:CHUNK]), (1, b"b"):
        accepted(await worker.send(Put(Blob.of(data), index, piece)))
    accepted(await worker.send(Checkpoint("plan", Blob.of(data))))
    file = await (await world.child("job")).fetch("plan", tmp_path / "plan")
    assert (file.verified, file.attempt, (tmp_path / "plan").read_bytes()) == (True, 1, data)


async def test_usage_is_shown_with_its_source_and_attempt_and_is_not_carried_over(world):
    worker = await world.running("job")
    await worker.send(Meter(Usage("my own guess", input_tokens=7)))
    await worker.report("error")
    await (await world.retry("job")).admit()
    info = await world.show("job")
    usage = info.attempts[0].usage
    assert (usage.source, usage.input_tokens, usage.cost_usd) == ("my own guess", 7, None)
    assert usage.verified is False
    assert info.usage is info.attempts[1].usage is None


async def test_output_with_a_false_hash_is_not_verified(world):
    for name, claimed in ("honest", b"Sent"), ("liar", b"Said"):
        worker = await world.running(name)
        await worker.write(b"Sent")
        await worker.report(output=Blob.of(claimed))
    assert [info.attempts[0].output.verified for info in await world.parent.children()] == [True, False]


async def test_what_the_report_lists_and_never_arrived_is_marked_missing(world, tmp_path):
    worker = await world.running("job")
    await worker.write(b"Half")
    await worker.report(
        output=Blob.of(b"Half done"),
        streams={"control": 1, "messages": 2},
        artifacts={"patch": Blob.of(b"Patch")},
    )
    child = await world.child("job")
    (attempt,) = child.info.attempts
    assert (attempt.output.verified, attempt.output.missing, attempt.missing_frames) == (
        False,
        5,
        {"messages": 2},
    )
    assert [(file.name, file.verified) for file in attempt.artifacts] == [("patch", False)]
    with raises(Code.NOT_FOUND, "never arrived"):
        await child.fetch("patch", tmp_path / "patch")


async def test_only_what_the_report_lists_may_follow_it(world):
    worker = await world.running("job")
    listing = {
        "output": Blob.of(b"Late"),
        "streams": {"control": 1, "files": 1},
        "artifacts": {"patch": Blob.of(b"Patch")},
    }
    await worker.report(**listing)
    refused(await worker.upload("patch", b"Another"), Code.FENCED)
    refused(await worker.send(Output(0, b"Too long")), Code.QUOTA_EXCEEDED)
    refused(await worker.send(Meter(Usage("afterthought"))), Code.FENCED)
    accepted(await worker.upload("patch", b"Patch"))
    accepted(await worker.write(b"Late"))
    accepted(await worker.report(**listing))
    (attempt,) = (await world.show("job")).attempts
    assert attempt.output.verified and attempt.artifacts[0].verified


async def test_completion_from_an_old_attempt_is_refused(world):
    old = await world.running("job")
    await world.elapse(46)
    await (await world.retry("job")).admit()
    refused(await old.report(summary="I did it"), Code.FENCED)
    attempts = (await world.show("job")).attempts
    assert [(attempt.state, attempt.summary) for attempt in attempts] == [
        ("uncertain", None),
        ("admitted", None),
    ]
