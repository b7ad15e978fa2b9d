"""Rock7's JSON posts repeat their fields in a signed token."""

from http import HTTPStatus
from typing import Final

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from msgspec import Struct

from waystation.config.table import Table
from waystation.transport import Arrival
from waystation.transports.satellite.message import DamageError
from waystation.transports.satellite.posts import Fields, arrival_from, fields_of, read_flat
from waystation.transports.webhook import Post, RefusalError

_ISSUER: Final = "Rock 7"
_MAX_KEY_BYTES: Final = 16 * 1024


class Verifier(Struct):
    key: RSAPublicKey
    # One key signs for all of Rock7's customers, so only our own token shows that a modem is ours.
    has_token: bool

    def __call__(self, post: Post) -> list[Arrival]:
        claims = self.claims(post.body)
        arrival = arrival_from(post.body, lambda: read_flat(claims))
        arrival.unvouched = not self.has_token
        return [arrival]

    def claims(self, body: bytes) -> Fields:
        """The signature covers these, and not the fields around the token."""
        try:
            token = fields_of(body)["JWT"]
        except (DamageError, KeyError):
            reason = "the post has no JWT; choose the format HTTP_JSON at Rock7"
            raise RefusalError(HTTPStatus.UNAUTHORIZED, reason) from None
        try:
            # Retries come days late and our clock may be behind, so its date proves nothing.
            return jwt.decode(
                token, self.key, ["RS256"], issuer=_ISSUER, options={"verify_iat": False}
            )
        except (jwt.PyJWTError, ValueError, RecursionError):
            reason = "the JWT is not signed with the key in public_key_file"
            raise RefusalError(HTTPStatus.UNAUTHORIZED, reason) from None


def read_verifier(table: Table) -> Verifier:
    path = table.file("public_key_file")
    assert path is not None
    try:
        with path.open("rb") as file:
            key = load_pem_public_key(file.read(_MAX_KEY_BYTES))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPublicKey):
        fix = "Save the key from Ground Control's web hook documentation, in PEM form."
        raise table.fault("public_key_file", "holds no RSA public key", fix)
    return Verifier(key, has_token="token_file" in table)
