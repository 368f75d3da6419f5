import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker_sdk.redaction import Redactor, secrets_in

# Two letters make secrets overlap themselves and each other often.
SECRETS = st.lists(st.text("ab", min_size=6, max_size=9), min_size=1, max_size=3)
PIECES = st.lists(st.text("ab", max_size=12), max_size=8)


def stream(secrets, pieces):
    redactor = Redactor(secrets)
    return b"".join(redactor.feed(piece.encode()) for piece in pieces) + redactor.feed(b"", last=True)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SECRETS, PIECES)
def test_exactly_the_secrets_are_removed_wherever_the_writes_are_cut(secrets, pieces):
    text = "".join(pieces)
    hidden = {
        position
        for secret in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for position in range(start, start + len(secret))
    }
    output = stream(secrets, pieces)
    assert output == stream(secrets, [text])
    assert output.decode().replace("*", "") == "".join(c for i, c in enumerate(text) if i not in hidden)


def test_only_what_could_begin_a_secret_is_held_back():
    redactor = Redactor(["hunter22"])
    assert redactor.feed(b"Password: ") == b"Password: "
    assert redactor.feed(b"a hunt") == b"a "
    assert redactor.feed(b"ing trip") == b"hunting trip"


def test_each_line_of_a_secret_is_masked_whatever_its_line_ending():
    assert Redactor(["first-line\r\nsecond-line\n"]).text("second-line\nfirst-line") == "***\n***"


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("ANTHROPIC_API_KEY", "sk-123456", "***"),
        ("GH_TOKEN", "ghs_123456", "***"),
        ("PGPASSWORD", "hunter2", "***"),
        ("aws_secret_access_key", "abcdef/123", "***"),
        ("https_proxy", "http://me:hunter2@proxy:8080", "http://me:***@proxy:8080"),
        ("USE_TOKEN", "true", "true"),
        ("MAX_THINKING_TOKENS", "100000", "100000"),
        ("TOKEN_FILE", "/run/token", "/run/token"),
        ("PWD", "/home/runner", "/home/runner"),
    ],
)
def test_variables_are_secret_by_their_names(name, value, masked):
    assert Redactor(secrets_in({name: value})).text(value) == masked
