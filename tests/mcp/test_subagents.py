async def test_each_state_has_its_status_and_only_a_live_child_has_an_active_session(laptop):
    async with laptop.parent() as parent:
        await parent.invite_by_proof("Work", name="coming")
        for name, command in ("done", "true"), ("failed", "false"), ("busy", "echo; sleep 600"):
            child = await parent.spawn(
                "Work", name=name, on="local", command=["sh", "-c", command], folder=laptop.work
            )
            await (anext(child.output(follow=True)) if name == "busy" else child.wait())
        coming, done, failed, busy = rows = await parent.list_subagents()
        info = (await parent.child(busy.rlm_child_id)).info
    assert [(row.session_name, row.status, row.remote_state, row.attempt) for row in rows] == [
        ("coming", "running", "invited", 0),
        ("done", "completed", "completed", 1),
        ("failed", "error", "error", 1),
        ("busy", "running", "running", 1),
    ]
    assert [row.active_session_id for row in rows] == [None, None, None, info.session_id]
    assert (busy.rlm_child_id, busy.runtime) == (info.child_id, "local")
    assert coming.session_id is None and done.session_id and failed.last_heartbeat_at
