"""A follow-up to a completed child, through the real commands."""

import gzip

from tests.acp.support import ended

SECRET = 'pass"word\\1'
RESUMES = {"sessionCapabilities": {"resume": {}}}


async def test_a_conversation_moves_to_the_next_attempt_without_secrets_or_other_files(
    laptop, agent, tmp_path
):
    laptop.env["DEPLOY_TOKEN"] = SECRET
    async with laptop.parent() as parent:
        laptop.run("spawn", "Fix it", "--name", "kid", "--on", "local", "--acp", "--", *agent.command)
        child = await parent.child("kid")
        await agent.begin("claude", agentCapabilities=RESUMES)
        ours = tmp_path / ".claude/projects/work/s1.jsonl"
        ours.parent.mkdir(parents=True)
        ours.write_text('{"text": "it is pass\\"word\\\\1"}\n')
        ours.with_name("s2.jsonl").write_text("another conversation")
        (tmp_path / ".claude/.credentials.json").write_text("a login")
        agent.cost(2)
        agent.end("Fixed")
        await ended(child)
        await child.fetch("conversation", tmp_path / "saved")
        saved = gzip.decompress((tmp_path / "saved").read_bytes()).decode()
        assert not any(text in saved for text in ("word", "another", "login"))
        ours.unlink()

        laptop.run("follow-up", "kid", "Now the docs")
        await agent.greet("claude", agentCapabilities=RESUMES)
        assert ours.read_text() == '{"text": "it is ***"}\n'
        assert await agent.open("session/resume") == "Now the docs"
        assert (agent.opened["params"]["sessionId"], agent.mode) == ("s1", "default")
        agent.cost(2.5)  # Claude counts from nothing in each process
        agent.end("Documented")
        assert (await ended(child)).usage.cost_usd == 2.5

        laptop.run("follow-up", "kid", "Now the tests")
        await agent.greet("claude", agentCapabilities=RESUMES)
        agent.fail(await agent.expect("session/resume"), -32002, "No such session")
        retold = await agent.open()
        order = [
            retold.index(text) for text in ("Fix it", "Fixed", "Now the docs", "Documented", "Now the tests")
        ]
        assert order == sorted(order)
        assert retold.count("Now the docs") == 1
        agent.end("Out of room", "max_tokens")
        await ended(child)

        laptop.run("retry", "kid")
        await agent.greet("claude", agentCapabilities=RESUMES)
        assert await agent.open("session/new") == retold
