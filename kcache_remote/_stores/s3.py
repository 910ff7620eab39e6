"""A store in S3 or a compatible server. The endpoint and credentials come the standard AWS way."""

from __future__ import annotations

import io
import re
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._deadline import SHORT_SEND_QUEUE, STEP_BYTES, progress, read_in_steps
from .._errors import Fault, SettingError, StoreError
from .._per_process import PerProcess, importing
from .._redact import redact
from . import PARALLEL_READS, Listed, Store

if TYPE_CHECKING:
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
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_FAULTS_BY_STATUS = {409: Fault.BUSY, 429: Fault.BUSY, 507: Fault.FULL}


class S3Store(Store):
    label = "s3"

    def __init__(self, url: str) -> None:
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
        self._endpoint: str | None = None
        self._has_conditional_writes = True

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

    def put(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        key = self._prefix + name
        with self._errors():
            client = self._client()
            if not replace and self._has_conditional_writes:
                try:
                    client.put_object(
                        Bucket=self._bucket, Key=key, Body=_body(data), IfNoneMatch="*"
                    )
                    return True
                except client.exceptions.ClientError as error:
                    if _code(error) == "PreconditionFailed":
                        return False
                    if _code(error) != "NotImplemented" and _status(error) != 501:
                        raise
                    self._has_conditional_writes = False
            # Without them, the last of the writers that come at the same moment wins.
            if not replace and self.get(name, 1) is not None:
                return False
            client.put_object(Bucket=self._bucket, Key=key, Body=_body(data))
            return True

    def delete(self, name: str) -> None:
        with self._errors():
            self._client().delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def list(self, folder: str) -> Iterator[Listed]:
        with self._errors():
            pages = self._client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder):
                for item in page.get("Contents", ()):
                    name = item["Key"].removeprefix(self._prefix)
                    yield Listed(name, item["Size"], item["LastModified"].timestamp())

    def _new_client(self) -> S3Client:
        client = _client_for(self._endpoint)
        if "amazonaws.com" not in client.meta.endpoint_url:  # only credentials are read anew
            self._endpoint = client.meta.endpoint_url
        return client

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with _store_errors():
                yield
        except StoreError as fault:
            if fault.reason is Fault.BAD_CREDENTIALS:
                self._client.forget()  # botocore reads a credentials file only once
            raise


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
    """botocore waits for "100 Continue" before every body, which doubles a small write's time."""
    # MinIO drops the connection when a condition fails, and says so only to a client that waits.
    if not isinstance(request.data, _ReportingBody) and "If-None-Match" not in request.headers:
        del request.headers["Expect"]


def _client_for(endpoint: str | None) -> S3Client:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=_SOCKET_SECONDS,
        read_timeout=_SOCKET_SECONDS,
        max_pool_connections=_CONNECTIONS,
        retries={"total_max_attempts": 1},  # its retries would multiply ours
        # The default checksums break GCS, R2 and Ceph, and our digests cover the same ground.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        with importing():
            client: Any = boto3.Session().client("s3", endpoint_url=endpoint, config=config)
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
