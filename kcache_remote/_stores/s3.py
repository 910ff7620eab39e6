"""A store in S3 or a compatible server. The endpoint and credentials come the standard AWS way."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import socket
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.aws_session import new_session
from .._base.errors import Fault, SettingError, StoreError
from .._base.forks import PerProcess, importing
from .._base.redact import conceal, redact
from .._base.threads import start
from .deadline import SHORT_SEND_QUEUE, STEP_BYTES, progress, read_in_steps
from .store import COMMAND_ATTEMPTS, COMMAND_SECONDS, PARALLEL_READS, Listed, Store

if TYPE_CHECKING:
    from boto3 import Session
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import ClientError
    from mypy_boto3_s3 import S3Client

_SOCKET_SECONDS = 2.5
_CONNECTIONS = PARALLEL_READS + 16  # uploads and single reads go on beside a batch
_FAULTS = {
    "AccessDenied": Fault.FORBIDDEN,
    "InvalidAccessKeyId": Fault.BAD_CREDENTIALS,
    "InvalidToken": Fault.BAD_CREDENTIALS,
    "NoSuchBucket": Fault.NOT_FOUND,
    "QuotaExceeded": Fault.FULL,
    "RequestTimeout": Fault.BUSY,
    "SignatureDoesNotMatch": Fault.BAD_CREDENTIALS,
    "XMinioAdminBucketQuotaExceeded": Fault.FULL,
    "XMinioStorageFull": Fault.FULL,
}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_FAULTS_BY_STATUS = {409: Fault.BUSY, 429: Fault.BUSY, 507: Fault.FULL}


class S3Store(Store):
    """Keeps each name as an object under the URL's prefix."""

    label = "s3"

    def __init__(
        self, url: str, *, endpoint: str | None = None, profile: str | None = None
    ) -> None:
        """An `endpoint` or `profile` outranks what the AWS variables say."""
        super().__init__(url)
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[\w.-]{3,255}", self._bucket, re.ASCII) or "?" in prefix:
            raise SettingError(
                f"{redact(url)} is not s3://BUCKET/PREFIX. The server's address goes in "
                "AWS_ENDPOINT_URL, and credentials come the standard AWS way."
            )
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        # A client that is shared across a fork returns other requests' bodies.
        self._client = PerProcess(self._new_client)
        self._session = PerProcess(lambda: start(lambda: _signed_in_session(profile)))
        self._endpoint = endpoint
        self._has_conditional_writes = True
        self._spelling = f"{self.address} {_named_server(endpoint, profile)}"

    @property
    def spelling(self) -> str:
        return self._spelling

    def import_libraries(self) -> None:
        with importing():
            import boto3.s3.inject  # noqa: F401 - boto3, and what it loads for an S3 client

    def connect(self, *, writable: bool) -> None:
        self.import_libraries()
        with self._errors():
            self._client()

    def get(self, name: str, limit: int) -> bytes | None:
        progress(0)
        with self._errors():
            client = self._client()
            try:
                response = client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except client.exceptions.ClientError as error:
                # Without s3:ListBucket, AWS answers for a missing key that this right is lacking.
                if _code(error) == "NoSuchKey" or "s3:ListBucket" in str(error):
                    return None
                raise
            with closing(response["Body"]) as body:
                # Only a read past the end notices a body that was cut short.
                whole = response["ContentLength"] <= limit
                return read_in_steps(body.read, limit + 1 if whole else limit)

    def size(self, name: str, limit: int) -> int | None:
        with self._errors():
            client = self._client()
            try:
                response = client.head_object(Bucket=self._bucket, Key=self._prefix + name)
            except client.exceptions.ClientError as error:
                if _status(error) in (403, 404):  # an answer without a body cannot say which
                    return None
                raise
            return min(response["ContentLength"], limit)

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        # A bucket with Object Lock demands a checksum, and every server knows this one.
        checksum = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        request: Any = {"Bucket": self._bucket, "Key": self._prefix + name, "ContentMD5": checksum}
        with self._errors():
            client = self._client()
            if not replace and self._has_conditional_writes:
                try:
                    client.put_object(**request, Body=_body(data), IfNoneMatch="*")
                    return True
                except client.exceptions.ClientError as error:
                    if _code(error) == "PreconditionFailed":
                        return False
                    if _code(error) != "NotImplemented" and _status(error) != 501:
                        raise
                    self._has_conditional_writes = False
            # Without conditional writes, the last of the writers that come at once wins.
            if not replace and self.get(name, 1) is not None:
                return False
            client.put_object(**request, Body=_body(data))
            return True

    def delete(self, name: str) -> None:
        with self._errors():
            client = self._client()
            with suppress(client.exceptions.NoSuchKey):  # as GCS answers
                response = client.delete_object(Bucket=self._bucket, Key=self._prefix + name)
                self.keeps_deleted |= response.get("DeleteMarker", False)

    def list(self, folder: str) -> Iterator[Listed]:
        with self._errors():
            pages = self._client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder):
                for item in page.get("Contents", ()):
                    name = item["Key"].removeprefix(self._prefix)
                    yield Listed(name, item["Size"], item["LastModified"].timestamp())

    def _new_client(self) -> S3Client:
        """Sign in and make a client. A late sign-in goes on, so a later call finds it done."""
        seconds = COMMAND_SECONDS if self.serves_command else _SOCKET_SECONDS
        if not wait([session := self._session()], seconds).done:
            raise _CredentialsError(Fault.SLOW, f"AWS gave no credentials in {seconds:g} s")
        if session.exception():
            self._session.forget()
        client = _client_for(session.result(), self._endpoint, serves_command=self.serves_command)
        if "amazonaws.com" not in client.meta.endpoint_url:  # keep it for a later sign-in
            self._endpoint = client.meta.endpoint_url
        return client

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn botocore's errors into `StoreError`, and sign in anew after bad credentials."""
        try:
            with _store_errors():
                yield
        except StoreError as fault:
            if fault.reason is Fault.BAD_CREDENTIALS:
                self._session.forget()  # botocore reads a credentials file only once
                self._client.forget()
            raise


class _CredentialsError(StoreError):
    @property
    def remedy(self) -> str:
        return (
            "Check where this host's AWS credentials come from: "
            "its role's trust policy, and its way to STS or the instance's metadata."
        )


class _ExpiredError(StoreError):
    @property
    def transient(self) -> bool:
        return True


class _ReportingBody(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        progress(len(part := super().read(size)))
        return part


def _body(data: bytes) -> bytes | io.BytesIO:
    return _ReportingBody(data) if len(data) > STEP_BYTES else data


def _send_small_body_at_once(request: AWSRequest, **_: object) -> None:
    """Keep botocore from waiting for "100 Continue", which doubles a small write's time."""
    # MinIO drops the connection when a condition fails, and says so only to a client that waits.
    if not isinstance(request.data, _ReportingBody) and "If-None-Match" not in request.headers:
        del request.headers["Expect"]


def _named_server(endpoint: str | None, profile: str | None) -> str:
    """A text that tells which server the AWS settings name, made without importing boto3."""
    if endpoint := endpoint or next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), ""):
        return redact(endpoint.rstrip("/"))
    with suppress(OSError, RuntimeError):
        config = Path(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser().read_bytes()
        if endpoints := re.findall(rb"endpoint_url\s*=\s*(\S+)", config):
            digest = hashlib.sha256(b" ".join(endpoints)).hexdigest()
            return f"{digest} {profile or os.environ.get('AWS_PROFILE', '')}"
    return ""


def _signed_in_session(profile: str | None) -> Session:
    """Make a session and fetch its credentials, which messages then never show."""
    from botocore.credentials import Credentials

    session = new_session(profile)
    if (credentials := session.get_credentials()) is not None:
        if type(credentials) is Credentials:  # a Kubernetes Secret often ends in a newline
            for name in ("access_key", "secret_key", "token"):
                setattr(credentials, name, (getattr(credentials, name) or "").strip() or None)
        frozen = credentials.get_frozen_credentials()
        conceal(frozen.secret_key)
        conceal(frozen.token)
    return session


def _client_for(session: Session, endpoint: str | None, *, serves_command: bool) -> S3Client:
    from botocore.config import Config

    config = Config(
        connect_timeout=_SOCKET_SECONDS * (2 if serves_command else 1),
        read_timeout=COMMAND_SECONDS if serves_command else _SOCKET_SECONDS,
        max_pool_connections=_CONNECTIONS,
        # Only a command has it retry, which lets a listing go on where it was.
        retries={
            "mode": "standard",
            "total_max_attempts": COMMAND_ATTEMPTS if serves_command else 1,
        },
        # The default checksums break GCS, R2 and Ceph, and our digests cover the same ground.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        with importing():
            client: Any = session.client("s3", endpoint_url=endpoint, config=config)
    except ValueError as error:
        raise StoreError(Fault.BAD_CREDENTIALS, f"the AWS settings are invalid: {error}") from error
    client.meta.events.register("before-sign.s3.PutObject", _send_small_body_at_once)
    # botocore has no setting for socket options, and some sandboxes lack this one.
    with suppress(AttributeError, OSError), socket.socket() as trial:
        trial.setsockopt(*SHORT_SEND_QUEUE)
        client._endpoint.http_session._socket_options.append(SHORT_SEND_QUEUE)
    return client  # type: ignore[no-any-return]


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _store_errors() -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        if error.operation_name.startswith(("AssumeRole", "GetRoleCredentials")):
            raise _CredentialsError(Fault.BAD_CREDENTIALS, str(error)) from error
        if _code(error) in _EXPIRED:
            raise _ExpiredError(Fault.BAD_CREDENTIALS, str(error)) from error
        status = _status(error)
        by_status = _FAULTS_BY_STATUS.get(status, Fault.BUSY if status >= 500 else Fault.FAILED)
        raise StoreError(_FAULTS.get(_code(error), by_status), str(error)) from error
    except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError) as error:
        raise StoreError(Fault.SLOW, str(error)) from error
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise StoreError(Fault.UNREACHABLE, str(error)) from error
    except (
        exceptions.CredentialRetrievalError,
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    ) as error:
        raise StoreError(Fault.BAD_CREDENTIALS, str(error)) from error
    except exceptions.BotoCoreError as error:
        raise StoreError(Fault.FAILED, str(error)) from error
