"""A certificate authority that speaks RFC 8555, through Certbot's `acme` library."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any

import requests
from acme import challenges, client, errors, messages
from cryptography import x509
from josepy.errors import Error as JoseError
from josepy.interfaces import JSONDeSerializable
from josepy.json_util import decode_b64jose, encode_b64jose
from josepy.jwa import ES256
from josepy.jwk import JWKEC

from .authority import CHALLENGE_FOLDER, Account, AuthorityError, Challenge, FinalError, Order
from .files import load_key
from .waits import Waits, retry_after

NONCE_RETRIES = 10
BUSY_RETRIES = 3
# After a rate limit that names no time.
DEFAULT_WAIT = timedelta(minutes=10)


@dataclass(frozen=True)
class AcmeCA:
    """An ACME server.

    Attributes:
        directory_url: The address of its directory.
        ca_bundle: A PEM file to trust for its own TLS, in place of the usual roots.
        web_server: Where this host reaches the server of the webroot, to check a token before
            the CA does, as in "http://127.0.0.1:8080". The default is port 80 of each name.
        timeout: The longest that a node waits for the CA, in seconds.
    """

    directory_url: str
    ca_bundle: str | None = None
    web_server: str | None = None
    timeout: float = 90

    def __post_init__(self) -> None:
        if not self.directory_url.startswith("https://"):
            raise ValueError(f"An ACME directory URL starts with https://: {self.directory_url!r}")
        if self.web_server and not self.web_server.startswith(("http://", "https://")):
            raise ValueError(f"web_server starts with http://: {self.web_server!r}")

    @property
    def name(self) -> str:
        return self.directory_url

    def connect(self, account: Account) -> "AcmeSession":
        return AcmeSession(self, account)


class _Busy(Exception):
    """The CA has turned a request away, and asks for a wait."""

    def __init__(self, wait: timedelta, reason: str) -> None:
        super().__init__(reason)
        self.wait = wait


def _raise_if_busy(response: requests.Response, **_: Any) -> None:
    """A hook for `requests`: the `acme` library's own errors leave out `Retry-After`."""
    if response.ok:
        return
    wait = retry_after(response.headers)
    is_limited = response.status_code == HTTPStatus.TOO_MANY_REQUESTS or (
        "error:rateLimited" in response.text
    )
    if wait is None and is_limited:
        wait = DEFAULT_WAIT
    if wait is not None and "error:badNonce" not in response.text:
        raise _Busy(wait, f"{response.status_code} {' '.join(response.text.split())[:300]}")


class _Network(client.ClientNetwork):
    """Carries a nonce from node to node, outlasts rejected ones, and waits when it is asked to."""

    def __init__(self, key: JWKEC, server: AcmeCA, waits: Waits) -> None:
        verify: Any = server.ca_bundle or True  # handed on to requests, which takes a path
        super().__init__(key, alg=ES256, verify_ssl=verify)
        self.session.hooks["response"].append(_raise_if_busy)
        self._waits = waits
        self._deadline = time.monotonic() + server.timeout

    @property
    def nonce(self) -> str | None:
        unused: Any = next(iter(self._nonces), None)
        return encode_b64jose(unused) if unused else None

    def offer_nonce(self, nonce: str) -> None:
        decoded: Any = decode_b64jose(nonce)  # the library keeps bytes in a set[str]
        self._nonces.add(decoded)

    def get(self, *args: Any, **kwargs: Any) -> requests.Response:
        return self._patiently(partial(super().get, *args, **kwargs))

    def post(self, *args: Any, names: Sequence[str] = (), **kwargs: Any) -> requests.Response:
        """`names` are those of the certificate that this request orders, if it does."""
        return self._patiently(partial(self._post_with_good_nonce, *args, **kwargs), names)

    def has_time_for(self, wait: timedelta) -> bool:
        return time.monotonic() + wait.total_seconds() <= self._deadline

    def _patiently(
        self, send: Callable[[], requests.Response], names: Sequence[str] = ()
    ) -> requests.Response:
        """Sit out a short wait and send again. A long one ends the domain's attempts."""
        self._waits.check(names)
        self._waits.check()
        retries = 0
        while True:
            try:
                return send()
            except _Busy as busy:
                self._waits.begin(busy.wait, names)
                if retries == BUSY_RETRIES or not self.has_time_for(busy.wait):
                    raise FinalError(f"the CA asks to wait for {busy.wait}: {busy}") from None
                time.sleep(busy.wait.total_seconds())
                retries += 1

    def _post_with_good_nonce(self, *args: Any, **kwargs: Any) -> requests.Response:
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
    except KeyError as error:
        raise AuthorityError(f"the CA's reply lacks {error}") from error
    # Some releases of `acme` raise ValueError for a connection that fails.
    except (errors.Error, JoseError, requests.RequestException, ValueError) as error:
        raise AuthorityError(str(error) or type(error).__name__) from error


class AcmeSession:
    """A `Session` with an ACME server."""

    def __init__(self, server: AcmeCA, account: Account) -> None:
        self._server = server
        self._key = JWKEC(key=load_key(account.key_path))
        self._waits = Waits(account.key_path.parent / "ca-waits", server.directory_url)
        self._network = _Network(self._key, server, self._waits)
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
        response = self._post(self._client.directory["newOrder"], request, names)
        return self._describe(response.headers["Location"], _order_in(response))

    @_as_authority_error()
    def order(self, url: str) -> Order:
        return self._describe(url, _order_in(self._post(url)))

    @_as_authority_error()
    def validate(self, url: str) -> Order:
        order = _order_in(self._post(url))
        if order.status == messages.STATUS_PENDING:
            unanswered = [
                (name, challenge)
                for name, challenge in _open_challenges(self._authorizations(order))
                if challenge.status == messages.STATUS_PENDING  # else a killed run answered it
            ]
            for name, challenge in unanswered:
                _check_token(self._challenge(name, challenge), self._server.web_server)
            for _, challenge in unanswered:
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

    def _post(
        self, url: str, body: JSONDeSerializable | None = None, names: Sequence[str] = ()
    ) -> requests.Response:
        """Without a body, this is the protocol's signed read."""
        new_nonce_url = self._client.directory["newNonce"]
        return self._network.post(url, body, names=names, new_nonce_url=new_nonce_url)

    def _wait_while(self, status: messages.Status, url: str) -> messages.Order:
        """Poll the order, as often as the CA allows, until it has another status."""
        backoff = timedelta(milliseconds=20)
        while True:
            response = self._post(url)
            order = _order_in(response)
            if order.status != status:
                return order
            backoff = min(backoff * 2, timedelta(seconds=3))
            pause = max(backoff, retry_after(response.headers) or backoff)
            if not self._network.has_time_for(pause):
                if pause > backoff:
                    self._waits.begin(pause)
                raise AuthorityError(f"{url} stays {status.name} past {self._server.timeout} s")
            time.sleep(pause.total_seconds())

    def _challenge(self, name: str, offered: messages.ChallengeBody) -> Challenge:
        return Challenge(
            name=name,
            token=offered.chall.encode("token"),
            key_authorization=offered.validation(self._key),
        )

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
                self._challenge(name, challenge)
                for name, challenge in _open_challenges(authorizations)
            ],
            error=next((str(problem) for problem in problems if problem), None),
        )


def _check_token(challenge: Challenge, web_server: str | None) -> None:
    """Fetch the token as the CA will, so that a wrong webroot costs no validation."""
    name = challenge["name"]
    origin = (web_server or f"http://{name}").rstrip("/")
    url = f"{origin}/{CHALLENGE_FOLDER}/{challenge['token']}"
    headers = {"Host": name} if web_server else {}
    with requests.Session() as session:
        session.trust_env = False  # The CA comes through no proxy of ours.
        try:
            response = session.get(url, headers=headers, timeout=10)
        except requests.RequestException:
            # Behind NAT a host often cannot reach its own public name. The CA gets one try.
            return
    if not response.ok or response.text.strip() != challenge["key_authorization"]:
        raise AuthorityError(
            f"{url} returned {response.status_code} and not the token, so the CA was not asked "
            f"to validate {name}. Is the webroot the folder that its web server serves?"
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
