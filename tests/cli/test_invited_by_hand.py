import subprocess


def work(laptop, job, invited, *command):
    worker = laptop.start(
        "remote-child-worker", "--", *command, env=laptop.job_env(job, invited), stderr=subprocess.PIPE
    )
    return worker.stderr.read().decode(), worker.wait()


def test_the_wrong_job_is_refused_and_explained_and_the_right_one_gets_in_once(laptop, github):
    job = github.job()
    invited = laptop.invite(job, "fix", "Fix it")
    assert {"invitation_id", "invitation", "service_key", "expires_at"} <= invited.keys()

    said, status = work(laptop, job.run.job(ref="refs/heads/dev"), invited, "touch", "ran")
    assert (status, "claim_mismatch" in said, "refs/heads/main" in said) == (77, True, False)
    assert not (laptop.work / "ran").exists()
    for command in "show", "audit":
        told = laptop.run(command, "fix").stdout.decode()
        assert "claim=ref wanted=refs/heads/main received=refs/heads/dev" in told

    assert work(laptop, job, invited, "cat")[1] == 0
    assert laptop.run("logs", invited["invitation_id"]).stdout == b"Fix it"
    (listed,) = laptop.json("list")
    assert listed == laptop.json("show", listed["child_id"])
    assert (listed["runtime"], listed["state"], listed["attempt"], listed["exit_code"]) == (
        "remote",
        "completed",
        1,
        0,
    )

    job.run.attempt = 2
    said, status = work(laptop, job.run.job(), invited, "touch", "ran")
    assert (status, "remote-child retry" in said) == (77, True)

    rerun = github.job()
    again = laptop.json("retry", "fix", "--run-id", rerun.run.id)
    assert work(laptop, rerun, again, "true")[1] == 0
    after = laptop.json("wait", "fix")
    assert (after["child_id"], after["attempt"]) == (listed["child_id"], 2)


def test_a_revoked_invitation_admits_nobody(laptop, github):
    job = github.job()
    invited = laptop.invite(job)
    assert laptop.json("revoke", "job")["state"] == "revoked"
    assert "invitation_revoked" in work(laptop, job, invited, "true")[0]
    assert laptop.json("wait", "job", status=1)["child_id"] is None


def test_what_invite_prints_is_what_a_worker_reads(laptop):
    printed = laptop.run("invite", "--proof", "--name", "p", "-f", "-", input="\ufeffGrüße".encode()).stdout
    (laptop.work / "invitation").write_bytes(printed.replace(b"\n", b"\r\n"))
    trust = laptop.json("status")["service_key"]
    assert (
        laptop.start("remote-child-worker", "--invitation-file", "invitation", "--trust", trust, "cat").wait()
        == 0
    )
    assert laptop.run("logs", "p").stdout.decode() == "Grüße"
    assert printed.split()[1] not in laptop.run("audit", "--json").stdout


def test_an_invitation_that_does_not_say_which_job_is_refused(laptop):
    job = ("--repo", "octo-org/widgets", "--workflow", "w.yml", "--ref", "main", "--task", "x")
    assert b"--run-id N or --any-run" in laptop.run("invite", *job, status=2).stderr
    assert b"in one way" in laptop.run("invite", *job, "--proof", status=2).stderr
    assert b"from 1m to 15m" in laptop.run("invite", "--proof", "--task", "x", "--ttl", "1h", status=1).stderr
    assert laptop.json("list") == []
