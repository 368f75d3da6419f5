"""Sealing, which lets a frame cross any proxy or relay unread and unchanged.

    request = key id (8) | HPKE(worker key (32) | reply key (32) | signature (64) | frame)
    reply   = nonce (12) | AES-256-GCM(reply key, reply)

Only the service can learn the reply key, so a reply that opens is the service's answer to that request.
"""

import hashlib
import secrets
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from remote_child.protocol import LABEL
from remote_child.protocol.keys import SigningKey, verify

KEY_ID_SIZE = 8
_NONCE_SIZE = 12
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


class Unsealed(Exception):
    """These bytes did not come from the other side. To a worker it always means "try again"."""


class Opened(NamedTuple):
    """A request that was decrypted, and is not yet known to come from `worker_key`."""

    worker_key: bytes
    reply_key: bytes
    signature: bytes
    frame: bytes

    def verify(self, service_key: bytes) -> None:
        verify(self.worker_key, self.signature, _signed(service_key, self.reply_key, self.frame))


def key_id(sealing_key: bytes) -> bytes:
    return hashlib.sha256(sealing_key).digest()[:KEY_ID_SIZE]


def seal_request(
    frame: bytes, key: SigningKey, service_key: bytes, sealing_key: bytes
) -> tuple[bytes, bytes]:
    """The bytes to send, and the key that opens their reply."""
    reply_key = secrets.token_bytes(32)
    plain = key.public + reply_key + key.sign(_signed(service_key, reply_key, frame)) + frame
    sealed = _SUITE.encrypt(plain, X25519PublicKey.from_public_bytes(sealing_key), LABEL)
    return key_id(sealing_key) + sealed, reply_key


def open_request(request: bytes, sealing_key: X25519PrivateKey) -> Opened:
    try:
        plain = _SUITE.decrypt(request[KEY_ID_SIZE:], sealing_key, LABEL)
    except (InvalidTag, ValueError):
        raise Unsealed("the request does not open") from None
    if len(plain) < 128:
        raise Unsealed("the request is cut short")
    return Opened(plain[:32], plain[32:64], plain[64:128], plain[128:])


def seal_reply(reply: bytes, reply_key: bytes) -> bytes:
    # A repeated request brings the same reply key, so the nonce cannot be fixed.
    nonce = secrets.token_bytes(_NONCE_SIZE)
    return nonce + AESGCM(reply_key).encrypt(nonce, reply, LABEL)


def open_reply(sealed: bytes, reply_key: bytes) -> bytes:
    try:
        return AESGCM(reply_key).decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], LABEL)
    except (InvalidTag, ValueError):
        raise Unsealed("the answer was not sealed by the parent") from None


def _signed(service_key: bytes, reply_key: bytes, frame: bytes) -> bytes:
    # Signing the digest reads a large frame once, where Ed25519 alone would read it twice.
    return LABEL + b" request\0" + service_key + reply_key + hashlib.sha256(frame).digest()
