"""A steer acts once, and its receipt says no more than was seen."""

import json

import pytest

from tests.acp.support import delivered, ended, fate, request_of

ENTERED = ("applied", "it entered the running turn")


async def status(child, receipt):
    return (await child.receipt(receipt.number, timeout=0.1)).status


async def test_a_steer_is_applied_only_after_the_model_has_had_a_chance_to_read_it(spawn, agent):
    child = await spawn()
    await agent.begin()
    receipt = await delivered(child, await child.steer("Keep the API"))
    assert await agent.steered() == "Keep the API"
    agent.say("The rest of a reply that was already under way")
    agent.finish(agent.tool("read", "a.py"))
    assert await status(child, receipt) == "delivered"
    agent.say("I will keep it")
    assert await fate(child, receipt) == ENTERED


async def test_claudes_echo_is_the_proof_that_it_read_a_steer(spawn, agent):
    child = await spawn()
    await agent.begin("claude-agent-acp")
    receipt = await delivered(child, await child.steer("Keep the API"))
    await agent.steered()
    agent.finish(agent.tool("read", "a.py"))
    agent.say("Still at it")
    assert await status(child, receipt) == "delivered"
    echo = {"isReplay": True, "message": {"content": [{"type": "text", "text": "Keep the API"}]}}
    agent.send(method="_claude/sdkMessage", params={"message": echo})
    agent.say("I will keep it")
    assert await fate(child, receipt) == ENTERED


async def test_a_steer_that_a_stop_drops_is_not_applied(spawn, agent):
    child = await spawn()
    await agent.begin()
    receipt = await child.steer("Keep the API")
    await agent.steered()
    await child.stop()
    await agent.expect("session/cancel")
    agent.end("", "cancelled")
    state, note = await fate(child, receipt)
    assert (state, "not seen to read it" in note) == ("dead", True)


async def test_a_steer_waits_while_a_request_is_open(spawn, agent, desk):
    child = await spawn()
    await agent.begin()
    agent.ask("execute", command="make")
    request = await request_of(child)
    await delivered(child, await child.steer("Keep the API"))
    await agent.sync()
    await desk.parent.approve(request.id)
    assert await agent.verdict() == "allow_once"
    assert await agent.steered() == "Keep the API"


@pytest.mark.parametrize("recorded", [False, True])
async def test_a_steer_is_sent_again_only_if_codex_lost_it_at_a_denial(spawn, agent, tmp_path, recorded):
    child = await spawn(deny=["execute:make"])
    await agent.begin("codex-acp")
    receipt = await child.steer("Keep the API")
    await agent.steered()
    if recorded:
        rollout = tmp_path / ".codex/sessions/2027/01/02/rollout-now-s1.jsonl"
        rollout.parent.mkdir(parents=True)
        rollout.write_text(
            json.dumps({"payload": {"role": "user", "content": [{"text": "Keep the API"}]}}) + "\n"
        )
    agent.ask("execute", command="make")
    await agent.verdict()
    agent.end("", "cancelled")
    assert ("Keep the API" in await agent.prompted()) is not recorded
    agent.end()
    assert ((await fate(child, receipt)) == ENTERED) is recorded
    assert (await fate(child, receipt))[0] == "applied"


@pytest.mark.parametrize("outcome", ["promptRequired", "failed", "injected"])
async def test_a_steer_that_misses_its_turn_begins_the_next(spawn, agent, outcome):
    child = await spawn()
    await agent.begin()
    agent.say("Done")
    await agent.sync()
    receipt = await child.steer("Keep the API")
    agent.reply(await agent.expect("_session/steering"), outcome=outcome)
    agent.end("")
    assert await agent.prompted() == "Keep the API"
    agent.end("Kept")
    assert (await ended(child)).summary == "Kept"
    assert "it began a new turn" in (await fate(child, receipt))[1]


async def test_a_turn_that_an_agent_starts_by_itself_is_replaced_by_one_that_is_watched(spawn, agent):
    child = await spawn()
    await agent.begin()
    await child.steer("Keep the API")
    request = await agent.expect("_session/steering")
    agent.end()
    agent.reply(request, outcome="startedNewTurn")
    await agent.expect("session/cancel")
    assert await agent.prompted() == "Keep the API"


async def test_an_agent_that_cannot_be_steered_gets_the_steer_before_any_follow_up(spawn, agent):
    child = await spawn()
    await agent.begin(steering=False)
    await child.follow_up("Now the docs")
    receipt = await delivered(child, await child.steer("Keep the API"))
    await agent.sync()
    agent.end()
    assert await agent.prompted() == "Keep the API"
    agent.end()
    assert await agent.prompted() == "Now the docs"
    assert await fate(child, receipt) == ("applied", "it began a new turn: this agent takes none in mid-turn")


async def test_opencode_is_steered_by_a_second_prompt(spawn, agent):
    child = await spawn()
    await agent.begin("OpenCode", steering=False)
    first, receipt = agent.prompt, await child.steer("Keep the API")
    assert await agent.prompted() == "Keep the API"
    agent.end("Kept")
    agent.reply(first, stopReason="end_turn")
    assert (await ended(child)).summary == "Kept"
    assert await fate(child, receipt) == ENTERED


async def test_a_steer_from_before_the_start_joins_the_first_prompt(spawn, agent):
    child = await spawn("Fix it")
    await agent.greet()
    await delivered(child, await child.steer("Keep the API"))
    assert await agent.open() == "Fix it\n\nKeep the API"
