"""A store in S3 or a compatible server. The endpoint and credentials come the standard AWS way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from .._deadline import progress, read_in_steps
from .._errors import Fault, SettingError, StoreError
from .._per_process import PerProcess, importing
from .._redact import redact
from . import PARALLEL_READS, Listed, Store

if TYPE_CHECKING:
    from botocore.exceptions import ClientError
    from mypy_boto3_s3 import S3Client

_SOCKET_SECONDS = 3
_CONNECTIONS = PARALLEL_READS + 16  # uploads and single reads go on beside a batch
_FAULTS = {
    "AccessDenied": Fault.FORBIDDEN,
    "ConditionalRequestConflict": Fault.BUSY,
    "ExpiredToken": Fault.BAD_CREDENTIALS,
    "InvalidAccessKeyId": Fault.BAD_CREDENTIALS,
    "InvalidToken": Fault.BAD_CREDENTIALS,
    "NoSuchBucket": Fault.NOT_FOUND,
    "QuotaExceeded": Fault.FULL,
    "RequestTimeout": Fault.BUSY,
    "SignatureDoesNotMatch": Fault.BAD_CREDENTIALS,
    "XMinioAdminBucketQuotaExceeded": Fault.FULL,
    "XMinioStorageFull": Fault.FULL,
}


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
        self._client = PerProcess(_new_client)

    def connect(self, *, writable: bool) -> None:
        with importing():
            import boto3  # noqa: F401
        with _store_errors():
            self._client()

    def get(self, name: str, limit: int) -> bytes | None:
        progress(0)
        with _store_errors():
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
        with _store_errors():
            client = self._client()
            if not replace:
                try:
                    client.put_object(Bucket=self._bucket, Key=key, Body=data, IfNoneMatch="*")
                    return True
                except client.exceptions.ClientError as error:
                    if _code(error) == "PreconditionFailed":
                        return False
                    if _code(error) != "NotImplemented":  # no conditional writes: the last wins
                        raise
            client.put_object(Bucket=self._bucket, Key=key, Body=data)
            return True

    def delete(self, name: str) -> None:
        with _store_errors():
            self._client().delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def list(self, folder: str) -> Iterator[Listed]:
        with _store_errors():
            pages = self._client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder):
                for item in page.get("Contents", ()):
                    name = item["Key"].removeprefix(self._prefix)
                    yield Listed(name, item["Size"], item["LastModified"].timestamp())


def _new_client() -> S3Client:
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
            return boto3.Session().client("s3", config=config)
    except ValueError as error:
        raise StoreError(Fault.BAD_CREDENTIALS, f"the AWS settings are invalid: {error}") from error


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _store_errors() -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        by_status = Fault.BUSY if status == 429 or status >= 500 else Fault.FAILED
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
    ) as error:
        raise StoreError(Fault.BAD_CREDENTIALS, str(error)) from error
    except exceptions.BotoCoreError as error:
        raise StoreError(Fault.FAILED, str(error)) from error
