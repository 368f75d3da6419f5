"""The test kit's GitHub, as a launcher sees it, on a port and in memory."""

import base64

import httpx
import pytest

from admission.testing import HANG, Fault

DISPATCH = "actions/workflows/remote-child.yml/dispatches"
BODY = {"ref": "main", "inputs": {"invitation": "rc1.x"}, "return_run_details": True}


@pytest.fixture(params=["port", "memory"])
def api(request, github):
    def client(**options):
        headers = {"Authorization": f"Bearer {github.env['GH_TOKEN']}"}
        url = f"{github.env['GITHUB_API_URL']}/repos/octo-org/widgets"
        return httpx.Client(base_url=url, headers=headers, trust_env=False, **options)

    if request.param == "memory":
        yield client(transport=github.transport)
    else:
        with github, client() as api:
            yield api


def test_a_dispatch_makes_a_run_that_can_be_found_watched_and_cancelled(github, api):
    github.repo.files[".github/workflows/remote-child.yml"] += "run-name: child ${{ inputs.invitation }}\n"
    github.on_dispatch = lambda run: run.job()
    run_id = api.post(DISPATCH, json=BODY).json()["workflow_run_id"]
    [listed] = api.get("actions/runs", params={"branch": "main", "created": ">=2027-01-01"}).json()[
        "workflow_runs"
    ]
    assert (listed["id"], listed["display_title"], listed["status"]) == (run_id, "child rc1.x", "in_progress")
    assert api.post(f"actions/runs/{run_id}/cancel").status_code == 202
    assert api.get(f"actions/runs/{run_id}").json()["conclusion"] == "cancelled"
    assert api.post(f"actions/runs/{run_id}/force-cancel").status_code == 409


def test_a_dispatch_may_keep_its_run_id_or_lose_its_answer(github, api):
    github.returns_run_id = False
    assert api.post(DISPATCH, json=BODY).status_code == 204
    github.fail("dispatch", Fault(502, after_effect=True), github.rate_limit(9, secondary=True), HANG)
    assert api.post(DISPATCH, json=BODY).status_code == 502
    assert api.post(DISPATCH, json=BODY).headers["retry-after"] == "9"
    with pytest.raises(httpx.ReadTimeout):
        api.post(DISPATCH, json=BODY, timeout=0.05)
    assert len(github.runs) == 2


def test_mistakes_get_githubs_answers(github, api):
    assert api.post(DISPATCH, json=BODY | {"ref": "dev"}).json() == {"message": "No ref found for: dev"}
    assert "Unexpected inputs" in api.post(DISPATCH, json=BODY | {"inputs": {"task": "x"}}).text
    assert api.post(DISPATCH.replace("remote-child", "other"), json=BODY).status_code == 404
    assert api.post(DISPATCH, json=BODY, headers={"Authorization": "Bearer other"}).status_code == 401
    assert api.post(DISPATCH, json=BODY, headers={"Authorization": ""}).status_code == 404
    assert not github.runs


def test_the_repository_and_its_workflow_can_be_looked_up(github, api):
    repo = api.get(f"{github.origin}/repos/Octo-Org/Widgets").json()
    assert (repo["id"], repo["owner"]["id"], repo["default_branch"]) == (22, 11, "main")
    assert api.get("git/ref/heads/main").is_success and not api.get("git/ref/tags/main").is_success
    path = api.get("actions/workflows/remote-child.yml").json()["path"]
    assert base64.b64decode(api.get(f"contents/{path}").json()["content"]).decode() == github.repo.files[path]
