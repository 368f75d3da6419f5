"""Ed25519 keys, and the text forms of keys and other bytes."""

import binascii
import re
import secrets

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from remote_child.protocol.errors import Code, RemoteChildError

KEY_SIZE = 32
SIGNATURE_SIZE = 64
_PREFIX = "rcs_"
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


class SigningKey:
    def __init__(self, seed: bytes | None = None) -> None:
        self.public, self._secret = crypto_sign_seed_keypair(seed or secrets.token_bytes(KEY_SIZE))

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:SIGNATURE_SIZE]


def verify(public: bytes, signature: bytes, message: bytes) -> None:
    """Raise unless `signature` is by `public` over `message`."""
    if len(public) != KEY_SIZE or len(signature) != SIGNATURE_SIZE:
        raise RemoteChildError(Code.SIGNATURE_INVALID)
    try:
        crypto_sign_open(signature + message, public)
    except BadSignatureError:
        raise RemoteChildError(Code.SIGNATURE_INVALID) from None


def to_text(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL, b"=").decode()


def from_text(text: str) -> bytes:
    """Decode unpadded base64url, or raise ValueError."""
    return binascii.a2b_base64(text.encode().translate(_FROM_URL) + b"=" * (-len(text) % 4), strict_mode=True)


def format_service_key(public: bytes) -> str:
    return _PREFIX + to_text(public)


def parse_service_keys(text: str) -> list[bytes]:
    """Read keys separated by commas or white space, with `#` comments, as a workflow lists them."""
    words = re.findall(r"""[^\s,"'\[\]\ufeff]+""", re.sub(r"#.*", "", text))
    words = [word for word in words if word != "-"]
    for position, word in enumerate(words, 1):
        if not re.fullmatch(_PREFIX + r"[A-Za-z0-9_-]{43}", word):
            raise RemoteChildError(
                Code.INVALID,
                f"Trusted key {position} is not a service key ({_PREFIX} and 43 more characters). "
                "Copy service_key from `remote-child status`.",
            )
    return [from_text(word.removeprefix(_PREFIX)) for word in words]
