"""The practice CA: a small certificate authority in a folder. Nothing trusts its root."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypedDict

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from .authority import CHALLENGE_FOLDER, PRACTICE_CA, Account, AuthorityError, Challenge, Order
from .files import load_key, load_or_create_key, write_file
from .store import PRACTICE_ISSUER, dns_names

LIFETIME = timedelta(days=90)


class Record(TypedDict):
    """An order as the CA keeps it."""

    order: Order
    account: str
    chain: str | None


@dataclass(frozen=True)
class LocalCA:
    """Keeps its root and its orders in `local-ca`, beside the account key."""

    name = PRACTICE_CA

    def connect(self, account: Account) -> "LocalSession":
        return LocalSession(Ledger(account.key_path.parent / "local-ca"), account)


@dataclass(frozen=True)
class Ledger:
    """The CA's folder."""

    folder: Path

    def records(self) -> list[Record]:
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("orders/*.json"))]

    def read(self, url: str) -> Record:
        try:
            record: Record = json.loads(self._path(url).read_text())
        except FileNotFoundError:
            raise AuthorityError(f"the CA in {self.folder} has no order {url}") from None
        return record

    def write(self, record: Record) -> None:
        write_file(self._path(record["order"]["url"]), json.dumps(record, indent=2).encode())

    def root(self) -> x509.Certificate:
        path = self.folder / "root.pem"
        if not path.exists():
            key = self._key()
            root = (
                _certificate(PRACTICE_ISSUER, timedelta(days=3650))
                .public_key(key.public_key())
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(_signs_certificates(), critical=True)
                .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
                .sign(key, hashes.SHA256())
            )
            write_file(path, root.public_bytes(Encoding.PEM), replace=False)
        return x509.load_pem_x509_certificate(path.read_bytes())

    def sign(self, request: x509.CertificateSigningRequest, lifetime: timedelta = LIFETIME) -> str:
        """The chain for a request, leaf first."""
        key = self._key()
        leaf = (
            _certificate(x509.Name([]), lifetime)
            .public_key(request.public_key())
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, dns_names(request))), True)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), False
            )
            .sign(key, hashes.SHA256())
        )
        return (leaf.public_bytes(Encoding.PEM) + self.root().public_bytes(Encoding.PEM)).decode()

    def _key(self) -> ec.EllipticCurvePrivateKey:
        return load_or_create_key(self.folder / "root.key")

    def _path(self, url: str) -> Path:
        return self.folder / "orders" / f"{url.rpartition('/')[2]}.json"


class LocalSession:
    """A `Session` with the practice CA. It reads the tokens from the webroot's folder."""

    nonce = None  # nothing travels, so nothing can be replayed

    def __init__(self, ledger: Ledger, account: Account) -> None:
        self._ledger = ledger
        self._webroot = account.webroot
        public_key = load_key(account.key_path).public_key()
        der = public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self._thumbprint = hashlib.sha256(der).hexdigest()

    def register(self) -> str:
        return f"local:account/{self._thumbprint[:16]}"

    def new_order(self, names: list[str]) -> Order:
        order = Order(
            url=f"local:order/{secrets.token_hex(8)}",
            status="pending",
            names=names,
            challenges=[self._new_challenge(name) for name in names],
            error=None,
        )
        self._ledger.write(Record(order=order, account=self._thumbprint, chain=None))
        return order

    def order(self, url: str) -> Order:
        return self._record(url)["order"]

    def validate(self, url: str) -> Order:
        record = self._record(url)
        order = record["order"]
        if order["status"] == "pending":
            unproved = [c["name"] for c in order["challenges"] if not self._is_served(c)]
            order["status"] = "invalid" if unproved else "ready"
            order["challenges"] = []
            if unproved:
                order["error"] = f"the webroot lacks the right token for {', '.join(unproved)}"
            self._ledger.write(record)
        return order

    def finalize(self, url: str, csr_pem: str) -> Order:
        record = self._record(url)
        order = record["order"]
        if order["status"] == "ready":
            request = x509.load_pem_x509_csr(csr_pem.encode())
            if not request.is_signature_valid or set(dns_names(request)) != set(order["names"]):
                raise AuthorityError("the CSR is not a signed request for the order's names")
            record["chain"] = self._ledger.sign(request)
            order["status"] = "valid"
            self._ledger.write(record)
        return order

    def download(self, url: str) -> str:
        chain = self._record(url)["chain"]
        if chain is None:
            raise AuthorityError(f"no certificate has been issued for {url}")
        return chain

    def close(self) -> None:
        """Nothing is held open."""

    def _record(self, url: str) -> Record:
        record = self._ledger.read(url)
        if record["account"] != self._thumbprint:
            raise AuthorityError(f"{url} belongs to another account")
        return record

    def _new_challenge(self, name: str) -> Challenge:
        token = secrets.token_urlsafe(32)
        return Challenge(name=name, token=token, key_authorization=f"{token}.{self._thumbprint}")

    def _is_served(self, challenge: Challenge) -> bool:
        path = self._webroot / CHALLENGE_FOLDER / challenge["token"]
        return path.is_file() and path.read_bytes() == challenge["key_authorization"].encode()


def _certificate(subject: x509.Name, lifetime: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(PRACTICE_ISSUER)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + lifetime)
    )


def _signs_certificates() -> x509.KeyUsage:
    return x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
