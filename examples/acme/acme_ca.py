"""A certificate authority that speaks RFC 8555, through Certbot's `acme` library."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import requests
from acme import challenges, client, errors, messages
from cryptography import x509
from josepy.errors import Error as JoseError
from josepy.interfaces import JSONDeSerializable
from josepy.json_util import decode_b64jose, encode_b64jose
from josepy.jwa import ES256
from josepy.jwk import JWKEC

from .authority import Account, AuthorityError, Challenge, Order
from .files import load_key

NONCE_RETRIES = 10


@dataclass(frozen=True)
class AcmeCA:
    """`ca_bundle` is a PEM file to trust for the server's own TLS, in place of the usual roots."""

    directory_url: str
    ca_bundle: str | None = None
    timeout: float = 90

    def __post_init__(self) -> None:
        if not self.directory_url.startswith("https://"):
            raise ValueError(f"An ACME directory URL starts with https://: {self.directory_url!r}")

    def connect(self, account: Account) -> "AcmeSession":
        return AcmeSession(self, account)


class _Network(client.ClientNetwork):
    """Carries a nonce from node to node, and outlasts a run of rejected ones."""

    @property
    def nonce(self) -> str | None:
        unused: Any = next(iter(self._nonces), None)
        return encode_b64jose(unused) if unused else None

    def offer_nonce(self, nonce: str) -> None:
        decoded: Any = decode_b64jose(nonce)  # the library keeps bytes in a set[str]
        self._nonces.add(decoded)

    def post(self, *args: Any, **kwargs: Any) -> requests.Response:
        # The library retries once. A nonce from a checkpoint may be spent, which uses that up.
        for _ in range(NONCE_RETRIES):
            try:
                return super().post(*args, **kwargs)
            except messages.Error as error:
                if error.code != "badNonce":
                    raise
        raise AuthorityError("the CA rejects every nonce")


@contextmanager
def _as_authority_error() -> Iterator[None]:
    try:
        yield
    except (errors.Error, JoseError, requests.RequestException) as error:
        raise AuthorityError(str(error) or type(error).__name__) from error


class AcmeSession:
    def __init__(self, server: AcmeCA, account: Account) -> None:
        self._server = server
        self._key = JWKEC(key=load_key(account.key_path))
        verify: Any = server.ca_bundle or True  # handed on to requests, which takes a path
        self._network = _Network(self._key, alg=ES256, verify_ssl=verify)
        if account.url:
            self._network.account = messages.RegistrationResource(uri=account.url)
        if account.nonce:
            self._network.offer_nonce(account.nonce)

    @property
    def nonce(self) -> str | None:
        return self._network.nonce

    @_as_authority_error()
    def register(self) -> str:
        self._network.account = None  # this request is signed with the key, not the account's URL
        request = messages.NewRegistration.from_data(terms_of_service_agreed=True)
        try:
            url = str(self._client.new_account(request).uri)
        except errors.ConflictError as existing:
            url = existing.location
        self._network.account = messages.RegistrationResource(uri=url)
        return url

    @_as_authority_error()
    def new_order(self, names: list[str]) -> Order:
        # The library's own new_order wants the CSR, which a later node makes.
        identifiers = [messages.Identifier(typ=messages.IDENTIFIER_FQDN, value=n) for n in names]
        request = messages.NewOrder(identifiers=identifiers)
        response = self._post(self._client.directory["newOrder"], request)
        return self._describe(response.headers["Location"], _order_in(response))

    @_as_authority_error()
    def order(self, url: str) -> Order:
        return self._describe(url, _order_in(self._post(url)))

    @_as_authority_error()
    def validate(self, url: str) -> Order:
        order = _order_in(self._post(url))
        if order.status == messages.STATUS_PENDING:
            for _, challenge in _open_challenges(self._authorizations(order)):
                if challenge.status == messages.STATUS_PENDING:  # else a killed run answered it
                    self._client.answer_challenge(challenge, challenge.response(self._key))
        return self._describe(url, self._wait_while(messages.STATUS_PENDING, url))

    @_as_authority_error()
    def finalize(self, url: str, csr_pem: str) -> Order:
        order = _order_in(self._post(url))
        if order.status == messages.STATUS_READY:
            request = messages.CertificateRequest(csr=x509.load_pem_x509_csr(csr_pem.encode()))
            self._post(order.finalize, request)
        return self._describe(url, self._wait_while(messages.STATUS_PROCESSING, url))

    @_as_authority_error()
    def download(self, url: str) -> str:
        order = _order_in(self._post(url))
        if not order.certificate:
            raise AuthorityError(f"no certificate has been issued for {url}")
        return self._post(order.certificate).text

    def close(self) -> None:
        self._network.session.close()

    @cached_property
    def _client(self) -> client.ClientV2:
        directory = client.ClientV2.get_directory(self._server.directory_url, self._network)
        return client.ClientV2(directory, self._network)

    def _post(self, url: str, body: JSONDeSerializable | None = None) -> requests.Response:
        """Without a body, this is the protocol's signed read."""
        return self._network.post(url, body, new_nonce_url=self._client.directory["newNonce"])

    def _wait_while(self, status: messages.Status, url: str) -> messages.Order:
        deadline, pause = time.monotonic() + self._server.timeout, 0.02
        while (order := _order_in(response := self._post(url))).status == status:
            asked = (self._client.retry_after(response, 0) - datetime.now()).total_seconds()
            pause = max(asked, min(pause * 2, 3))
            if time.monotonic() + pause > deadline:
                raise AuthorityError(f"{url} stays {status.name} past {self._server.timeout} s")
            time.sleep(pause)
        return order

    def _authorizations(self, order: messages.Order) -> list[messages.Authorization]:
        return [
            messages.Authorization.from_json(self._post(url).json()) for url in order.authorizations
        ]

    def _describe(self, url: str, order: messages.Order) -> Order:
        unproved = order.status in (messages.STATUS_PENDING, messages.STATUS_INVALID)
        authorizations = self._authorizations(order) if unproved else []
        problems = [order.error, *(c.error for a in authorizations for c in a.challenges)]
        return Order(
            url=url,
            status=order.status.name,
            names=[identifier.value for identifier in order.identifiers],
            challenges=[
                Challenge(
                    name=name,
                    token=challenge.chall.encode("token"),
                    key_authorization=challenge.validation(self._key),
                )
                for name, challenge in _open_challenges(authorizations)
            ],
            error=next((str(problem) for problem in problems if problem), None),
        )


def _order_in(response: requests.Response) -> messages.Order:
    order: messages.Order = messages.Order.from_json(response.json())
    return order


def _open_challenges(
    authorizations: list[messages.Authorization],
) -> Iterator[tuple[str, messages.ChallengeBody]]:
    for authorization in authorizations:
        if authorization.status == messages.STATUS_PENDING:
            name = authorization.identifier.value
            offered = [
                c for c in authorization.challenges if isinstance(c.chall, challenges.HTTP01)
            ]
            if not offered:
                raise AuthorityError(f"the CA offers no http-01 challenge for {name}")
            yield name, offered[0]
