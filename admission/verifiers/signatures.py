"""Checking a token's signature, as a plain function that the second core can run."""

from functools import lru_cache

from jwt import PyJWK

_key = lru_cache(64)(PyJWK.from_json)


def is_signed(jwk: str, algorithm: str, signed: bytes, signature: bytes) -> bool:
    key = _key(jwk, algorithm)
    return bool(key.Algorithm.verify(signed, key.key, signature))
