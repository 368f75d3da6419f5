"""Patterns as people type them."""

import pytest

from remote_child.protocol.policy import Policy


@pytest.mark.parametrize(
    ("deny", "denied", "spared"),
    [
        ("read:./.env", "read:.env", "read:a/.env"),
        ("*:./secrets/*", "edit:secrets/key", "edit:secrets.txt"),
        ("edit:secrets/", "edit:secrets/a/key", "edit:secrets.txt"),
        ("edit:secrets/", "edit:secrets", "read:secrets"),
        ("read: .env\r\n", "read:.env", "read:.envrc"),
        ("read:/etc/*", "read://etc/passwd", "read:etc/passwd"),
        ("execute: rm *", "execute:rm -r a", "execute:rmdir a"),
        ("execute:git  push * ", "execute:make && git push", "execute:git pull"),
        ("fetch: https://example.com/*", "fetch:https://example.com/a", "fetch:https://example.org/a"),
    ],
)
def test_a_deny_holds_however_it_is_spelled(deny, denied, spared):
    policy = Policy(("*",), (deny,))
    policy.check()
    assert (policy.decide(denied), policy.decide(spared)) == ("deny", "allow")


def test_an_allow_is_never_tidied_into_a_wider_one():
    assert Policy(("edit:./*",)).decide("edit:/etc/passwd") is None
