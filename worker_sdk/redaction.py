"""Keeping secrets out of what a child tells its parent."""

import re
from collections.abc import Iterable, Iterator, Mapping

MASK = b"***"
_SHORTEST = 6  # anything shorter, such as "true", would mask ordinary text
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|JWT|_(KEY|PAT|PASS))(_|$)", re.IGNORECASE
)
_POINTER_NAME = re.compile(r"_(FILE|PATH|DIR|URL|URI|NAME|TYPE)$|APPLICATION_CREDENTIALS$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def secrets_in(env: Mapping[str, str]) -> Iterator[str]:
    """The values of variables named like secrets, and the passwords in URLs."""
    for name, value in env.items():
        if _SECRET_NAME.search(name) and not _POINTER_NAME.search(name):
            yield value
        yield from _URL_PASSWORD.findall(value)


class Redactor:
    """Masks secrets in a stream, however it is cut into pieces. Each line of a secret counts as one."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._given = list(secrets)
        lines = {line.strip() for secret in self._given for line in secret.splitlines()}
        self._secrets = [line.encode(errors="surrogateescape") for line in lines if len(line) >= _SHORTEST]
        self._held = b""  # the end of the stream, where it could be the start of a secret
        self._masked = 0  # how much of that a mask already stands for

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        data = self._held + data
        cut = len(data) if last else min((_opening(s, data) for s in self._secrets), default=len(data))
        pieces, position = [], self._masked
        for start, end in sorted(span for secret in self._secrets for span in _spans(secret, data)):
            if start < cut:
                if start >= position:
                    pieces += [data[position:start], MASK]
                position = max(position, end)
        pieces.append(data[position:cut])
        self._held, self._masked = data[cut:], max(0, position - cut)
        return b"".join(pieces)

    def text(self, text: str) -> str:
        """Mask a whole text, apart from the stream."""
        return Redactor(self._given).feed(text.encode(errors="replace"), last=True).decode()


def _spans(secret: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := data.find(secret, start + 1)) >= 0:
        yield start, start + len(secret)


def _opening(secret: bytes, data: bytes) -> int:
    """Where the longest end of `data` begins that is an unfinished `secret`."""
    start = max(0, len(data) - len(secret) + 1) - 1
    while (start := data.find(secret[0], start + 1)) >= 0:
        if secret.startswith(data[start:]):
            return start
    return len(data)
