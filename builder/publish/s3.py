"""S3-compatible storage. Its keys and endpoint come from the usual AWS_* variables and files."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from builder.errors import WinbuildError, redact
from builder.publish.storage import Content, content_type, stream_of

_ADVICE = (
    "Check the bucket, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL for a "
    "server other than Amazon's. Then run the command again. It resumes."
)
# Not every S3-compatible server knows the newer checksums.
_CONFIG = Config(
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    connect_timeout=15,
    retries={"mode": "standard"},
)


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


class Bucket:
    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, f"{prefix}/".lstrip("/")
        self._has_conditions = True
        with self._explained(""):
            try:
                self._client = boto3.session.Session().client("s3", config=_CONFIG)
            except ValueError:
                raise WinbuildError("AWS_ENDPOINT_URL is not an address", _ADVICE) from None

    def __str__(self) -> str:
        return f"s3://{self._name}/{self._prefix}".rstrip("/")

    @property
    def url(self) -> str:
        return redact(f"{self._client.meta.endpoint_url.rstrip('/')}/{self._name}/{self._prefix}")

    @contextlib.contextmanager
    def _explained(self, key: str) -> Iterator[dict[str, str]]:
        try:
            yield {"Bucket": self._name, "Key": self._prefix + key}
        except ClientError as error:
            # The server's own message may repeat the access key.
            cause = f"the server answered {_status(error)} {error.response['Error'].get('Code')}"
            raise WinbuildError(f"{self}/{key}: {cause}", _ADVICE) from None
        except BotoCoreError as error:
            raise WinbuildError(f"{self}/{key}: {error}", _ADVICE) from None

    def versions(self, folder: str) -> dict[str, str]:
        with self._explained(f"{folder}/") as where:
            pages = self._client.get_paginator("list_objects_v2")
            return {
                item["Key"].removeprefix(self._prefix): item["ETag"].strip('"')
                for page in pages.paginate(Bucket=self._name, Prefix=where["Key"])
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")
            }

    def _head(self, key: str) -> dict[str, Any] | None:
        with self._explained(key) as where:
            try:
                return dict(self._client.head_object(**where))
            except ClientError as error:
                if _status(error) != 404:
                    raise
        return None

    def version(self, key: str) -> str | None:
        head = self._head(key)
        return head["ETag"].strip('"') if head else None

    def size(self, key: str) -> int | None:
        head = self._head(key)
        return head["ContentLength"] if head else None

    def open(self, key: str, start: int = 0) -> tuple[BinaryIO, int]:
        part = {"Range": f"bytes={start}-"} if start else {}
        with self._explained(key) as where:
            try:
                answer = self._client.get_object(**where, **part)
            except self._client.exceptions.NoSuchKey:
                raise FileNotFoundError(2, "No such file", f"{self}/{key}") from None
        return answer["Body"], answer["ContentLength"]

    def put(self, key: str, content: Content, replaces: str | None = None) -> bool:
        condition = {"IfNoneMatch": "*"} if replaces is None else {"IfMatch": f'"{replaces}"'}
        if not self._has_conditions:
            if self.version(key) != replaces:
                return False
            condition = {}
        caching = "max-age=31536000, immutable" if key.startswith("files/") else "no-cache"
        with self._explained(key) as where, stream_of(content) as body:
            try:
                self._client.put_object(
                    **where,
                    **condition,
                    Body=body,
                    ContentType=content_type(key),
                    CacheControl=caching,
                )
            except ClientError as error:
                if _status(error) == 501 and condition:
                    self._has_conditions = False
                    return self.put(key, content, replaces)
                if _status(error) not in (409, 412):
                    raise
                return False
        return True
