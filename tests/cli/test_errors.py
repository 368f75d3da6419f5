import json


def test_a_script_that_asks_for_json_gets_the_code_as_json_and_no_result(laptop):
    for arguments, status, code in (
        (("show", "--json", "nobody"), 1, "not_found"),
        (("wait", "--timeout", "\udcff", "--json"), 2, "invalid"),
    ):
        done = laptop.run(*arguments, status=status)
        first, *_, last = done.stderr.decode().splitlines()
        assert (done.stdout, json.loads(first)["code"]) == (b"", code)
        assert last.startswith(f"Error: {json.loads(first)['message']}")
    assert laptop.run("show", "--", "--json", status=1).stderr.startswith(b"Error: ")


def test_an_empty_parent_is_not_taken_for_the_default_one(laptop):
    for arguments in ("--parent", "", "parent", "close"), ("parent", "close", "--parent", " "):
        assert b"It is empty" in laptop.run(*arguments, status=2).stderr
