"""The certificate store: `<domain>/privkey.pem`, `fullchain.pem` and `cert.pem`."""

import hashlib
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from .files import PRIVATE, key_pem, load_key, load_or_create_key, write_file
from .state import ScanResult, check_host_name

PRACTICE_ISSUER = x509.Name.from_rfc4514_string("CN=Local demo CA")


def dns_names(signed: x509.Certificate | x509.CertificateSigningRequest) -> list[str]:
    try:
        extension = signed.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return extension.value.get_values_for_type(x509.DNSName)


class DomainStore:
    """One domain's folder."""

    def __init__(self, store_path: str | os.PathLike[str], domain: str) -> None:
        self.domain = domain
        self.folder = Path(store_path, check_host_name(domain))

    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self.folder / "cert.pem").read_bytes())

    def scan(self, names: list[str]) -> ScanResult:
        try:
            certificate = self.certificate()
        except FileNotFoundError:
            return self._unusable("no certificate")
        except (OSError, ValueError):
            return self._unusable("cert.pem is not a readable certificate")
        if uncovered := sorted(set(names) - set(dns_names(certificate))):
            return self._unusable(f"does not cover {', '.join(uncovered)}")
        days_left = (certificate.not_valid_after_utc - datetime.now(UTC)).days
        if days_left < 0:
            return self._unusable("expired")
        return ScanResult(domain=self.domain, days_left=days_left, problem=None)

    def signing_request(self, order_url: str, names: list[str]) -> str:
        """A CSR for the order's own key, which waits on disk beside the key in use."""
        key = load_or_create_key(self._waiting_key(order_url))
        request = (
            x509.CertificateSigningRequestBuilder()
            .subject_name(x509.Name([]))
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=True)
            .sign(key, hashes.SHA256())
        )
        return request.public_bytes(Encoding.PEM).decode()

    def install(self, order_url: str, chain_pem: str) -> None:
        """Put the order's key and chain in use. After a kill, calling it again finishes the job."""
        waiting, in_use = self._waiting_key(order_url), self.folder / "privkey.pem"
        key = load_key(waiting if waiting.exists() else in_use)
        certificate = x509.load_pem_x509_certificate(chain_pem.encode())
        if certificate.public_key() != key.public_key():
            raise ValueError(f"The new certificate is for a key that is not in {self.folder}.")
        if certificate.issuer == PRACTICE_ISSUER:
            self.require_practice_files()
        write_file(in_use, key_pem(key), PRIVATE)
        write_file(self.folder / "fullchain.pem", chain_pem.encode())
        # Last, because the scanner takes this file to mean that the others are there.
        write_file(self.folder / "cert.pem", certificate.public_bytes(Encoding.PEM))
        waiting.unlink(missing_ok=True)

    def require_practice_files(self) -> None:
        """Raise ValueError if the folder holds a key or a certificate that may be a real one."""
        if not self._holds_only_practice_files():
            raise ValueError(
                f"{self.folder} holds a key or a certificate that the practice CA did not issue, "
                "and nothing would trust its replacement. Name your CA with directory_url "
                "(--directory-url), or practise in an empty folder."
            )

    def _holds_only_practice_files(self) -> bool:
        paths = [self.folder / "cert.pem", self.folder / "fullchain.pem"]
        present = [path for path in paths if path.exists()]
        certificates = []
        for path in present:
            with suppress(ValueError):  # If one is damaged, the other speaks for both.
                certificates.append(x509.load_pem_x509_certificate(path.read_bytes()))
        if present and {certificate.issuer for certificate in certificates} != {PRACTICE_ISSUER}:
            return False
        in_use = self.folder / "privkey.pem"
        if not in_use.exists():
            return True
        try:
            public_key = load_key(in_use).public_key()
        except ValueError:  # The agent makes no key of that kind.
            return False
        # An install that was killed has put an order's key in use, but not yet its certificate.
        ours = [load_key(path).public_key() for path in self.folder.glob("order-*.key")]
        return public_key in [*ours, *(certificate.public_key() for certificate in certificates)]

    def _waiting_key(self, order_url: str) -> Path:
        return self.folder / f"order-{hashlib.sha256(order_url.encode()).hexdigest()[:16]}.key"

    def _unusable(self, problem: str) -> ScanResult:
        return ScanResult(domain=self.domain, days_left=None, problem=problem)
