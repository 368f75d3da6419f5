"""The service's keys."""

import secrets

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from admission import views
from admission.rules.describe import when
from admission.rules.inviting import Minted
from admission.store import Tx
from admission.store.records import Attempt, Child, Keys
from remote_child.protocol.invitation import SECRET_PROOF, Invitation
from remote_child.protocol.keys import KEY_SIZE, SigningKey, format_service_key
from remote_child.protocol.lease import mint_lease
from remote_child.protocol.sealing import KEY_ID_SIZE, Opened, Unsealed, key_id, open_request


def stored_keys(tx: Tx) -> Keys:
    if (keys := tx.get(Keys, "keys")) is None:
        keys = Keys(id="keys", signing=secrets.token_bytes(KEY_SIZE), sealing=[secrets.token_bytes(KEY_SIZE)])
        tx.save(keys)
    return keys


class Keyring:
    def __init__(self, keys: Keys) -> None:
        self.signing = SigningKey(keys.signing)
        self.service_key = format_service_key(self.signing.public)
        sealing = [X25519PrivateKey.from_private_bytes(key) for key in keys.sealing]
        self.sealing_key = sealing[0].public_key().public_bytes_raw()
        self._sealing = {key_id(key.public_key().public_bytes_raw()): key for key in sealing}

    def open(self, request: bytes) -> Opened:
        if (key := self._sealing.get(request[:KEY_ID_SIZE])) is None:
            raise Unsealed("the request is sealed to another key")
        return open_request(request, key)

    def invitation(self, minted: Minted, address: str) -> views.Invited:
        record = minted.record
        invitation = Invitation(
            id=record.id,
            secret=minted.secret,
            service_key=self.signing.public,
            sealing_key=self.sealing_key,
            address=address,
            proof=record.workload.kind if record.workload else SECRET_PROOF,
            ticket=record.ticket,
        )
        return views.Invited(
            name=minted.name,
            invitation_id=record.id,
            invitation=invitation.encode(self.signing),
            service_key=self.service_key,
            expires_at=when(minted.expires_at),
            proof=minted.proof,
        )

    def lease(self, child: Child, attempt: Attempt) -> str:
        return mint_lease(
            self.signing,
            attempt.worker_key,
            child_id=child.child_id or "",
            parent=child.parent_session_id,
            attempt=attempt.number,
            epoch=attempt.epoch,
            until=attempt.lease_until,
        )
