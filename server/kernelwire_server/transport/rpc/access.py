"""Who may call, and under which owner's name."""

import codecs
import hashlib
import os
import secrets
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc

from kernelwire.errors import InvalidArgument, Unauthenticated, show_name
from kernelwire.transport.rpc.channel import check_key_type
from kernelwire_server.config import Config

DEFAULT_OWNER = "default"


class Access:
    def __init__(self, config: Config, exposed: bool) -> None:
        """`exposed` says that the server listens beyond loopback."""
        tokens = _read_token_file(Path(config.token_file)) if config.token_file else []
        if config.token is not None:
            tokens.append(("", _checked("--token", config.token.strip())))
        self._by_certificate = bool(config.tls_client_ca)
        if config.allow_anonymous and (tokens or self._by_certificate):
            raise InvalidArgument(
                "--allow-anonymous contradicts --token, --token-file and --tls-client-ca; drop one"
            )
        self.generated_token = None
        if exposed and not (tokens or self._by_certificate or config.allow_anonymous):
            self.generated_token = _generate_token(config.state_dir)
            tokens = [("", self.generated_token)]

        # Looking up digests takes a time that says nothing about the tokens.
        self._owners: dict[bytes, str] = {}
        for owner, token in tokens:
            if self._owners.setdefault(_digest(token), owner) != owner:
                raise InvalidArgument(
                    "--token-file gives one token to two owners, or an owner's token is also in "
                    "--token or KERNELWIRE_TOKEN"
                )

        admins = [config.admin] if isinstance(config.admin, str) else config.admin
        self.admins = {name.strip() for name in admins}
        known = {owner or DEFAULT_OWNER for owner, _ in tokens} or {DEFAULT_OWNER}
        if not self._by_certificate and (unknown := self.admins - known):
            raise InvalidArgument(
                f"--admin is {show_name(min(unknown))}, and no caller can be that owner; the "
                f"owners are {', '.join(map(show_name, sorted(known)))}"
            )

    def owner(self, context: grpc.ServicerContext, authorization: str) -> str:
        """The token's owner, else the certificate's subject, else the default owner."""
        owner = None
        if self._owners:
            scheme, _, token = authorization.strip().partition(" ")
            if scheme.lower() != "bearer":
                raise Unauthenticated(
                    "this server needs a token: pass token= to connect, or send the header "
                    "'authorization: Bearer TOKEN'"
                )
            owner = self._owners.get(_digest(token.strip()))
            if owner is None:
                raise Unauthenticated("the token is not one that this server knows")
        if not owner and self._by_certificate:
            certificate: Mapping[str, Any] = context.auth_context()
            owner = b"".join(certificate.get("x509_subject", ())).decode()
            if not owner:
                raise Unauthenticated("the client certificate has no subject to own sessions under")
        return owner or DEFAULT_OWNER


def server_credentials(config: Config) -> grpc.ServerCredentials | None:
    if not (config.tls_cert or config.tls_key or config.tls_client_ca):
        return None
    if not (config.tls_cert and config.tls_key):
        raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
    try:  # gRPC would only say that it can't listen.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
        if config.tls_client_ca:
            context.load_verify_locations(config.tls_client_ca)
    except ssl.SSLError as error:
        raise InvalidArgument(
            "--tls-cert, --tls-key and --tls-client-ca must be PEM files, with an unencrypted key "
            f"that matches the certificate ({error.reason or 'not PEM'})"
        ) from None
    pair = (Path(config.tls_key).read_bytes(), Path(config.tls_cert).read_bytes())
    check_key_type("--tls-cert", pair[1])
    client_ca = Path(config.tls_client_ca).read_bytes() if config.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=bool(client_ca))


def _read_token_file(path: Path) -> list[tuple[str, str]]:
    """Pairs of owner and token. No message quotes the file, since it holds secrets."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell saves it.
    text = data.decode("utf-16" if wide else "utf-8", errors="replace").replace("\ufeff", "")
    tokens = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            if "\0" in line or "\N{REPLACEMENT CHARACTER}" in line:
                raise InvalidArgument(f"line {number} of {path} is not UTF-8; save it as UTF-8")
            owner, token = line.split(":", 1) if ":" in line else ("", line)
            tokens.append((owner.strip(), _checked(f"line {number} of {path}", token.strip())))
    if not tokens:
        raise InvalidArgument(
            f"{path} holds no token; write one to a line, as TOKEN or OWNER:TOKEN"
        )
    return tokens


def _checked(where: str, token: str) -> str:
    if not (token and token.isascii() and token.isprintable() and " " not in token):
        raise InvalidArgument(
            f"{where}: a token must be printable ASCII without spaces, and not empty"
        )
    return token


def _generate_token(state_dir: Path | str | None) -> str:
    token = secrets.token_urlsafe(24)
    if not state_dir:
        return token
    path = Path(state_dir, "token")
    if not path.exists():
        draft = path.with_suffix(".new")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            print(token, file=file, flush=True)
            os.fsync(file.fileno())
        draft.rename(path)
    return _read_token_file(path)[0][1]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
