"""Certificates made with OpenSSL, as an administrator would make them."""

import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from support.needs import tool
from support.processes import LOOPBACK

ELLIPTIC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    def trusting(self, trusted: "Identity") -> dict[str, str]:
        """A `tls` table of the node's configuration."""
        files = {"certificate": self.certificate, "key": self.key, "trusted": trusted.certificate}
        return {key: str(path) for key, path in files.items()}


def openssl(*arguments: object, stdin: bytes = b"") -> bytes:
    command = [tool("openssl", "openssl"), *map(str, arguments)]
    return subprocess.run(command, input=stdin, check=True, capture_output=True).stdout


class Pki:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = self.self_signed("authority")
        self.node = self.issue("node")
        self.pacs = self.issue("pacs", key=("rsa:2048",))
        self.misnamed = self.issue("misnamed", names="DNS:pacs.example")
        self.expired = self.issue("expired", days=0)
        self.stranger = self.issue("stranger", issuer=self.self_signed("other-authority"))
        self.expired_self_signed = self.issue("expired-self-signed", days=0, own_issuer=True)
        # They are valid for the second in which they were made.
        time.sleep(1)

    def self_signed(self, name: str) -> Identity:
        """As Orthanc's manual has it: an authority's certificate, which names no host."""
        new = self._files(name)
        options = ("-nodes", "-subj", f"/CN={name}", "-keyout", new.key, "-out", new.certificate)
        openssl("req", "-x509", "-newkey", "rsa:2048", *options)
        return new

    def issue(
        self,
        name: str,
        key: tuple[str, ...] = ELLIPTIC,
        names: str = f"IP:{LOOPBACK}",
        days: int = 2,
        issuer: Identity | None = None,
        own_issuer: bool = False,
    ) -> Identity:
        new, issuer = self._files(name), issuer or self.authority
        subject = ("-subj", f"/CN={name}", "-addext", f"subjectAltName={names}")
        request = openssl("req", "-newkey", *key, "-nodes", "-keyout", new.key, *subject)
        signer = (
            ("-key", new.key) if own_issuer else ("-CA", issuer.certificate, "-CAkey", issuer.key)
        )
        options = ("-days", days, "-copy_extensions", "copy", "-out", new.certificate)
        openssl("x509", "-req", *signer, *options, stdin=request)
        return new

    def client(self, identity: Identity | None, trusted: Identity | None = None) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_CLIENT, identity, trusted)

    def server(self, identity: Identity, trusted: Identity | None = None) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_SERVER, identity, trusted)

    def _context(
        self, side: int, identity: Identity | None, trusted: Identity | None
    ) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations((trusted or self.authority).certificate)
        if identity:
            context.load_cert_chain(identity.certificate, identity.key)
        return context

    def _files(self, name: str) -> Identity:
        return Identity(self.folder / f"{name}.crt", self.folder / f"{name}.key")
