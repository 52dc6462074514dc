"""Files by address: a local path or s3://bucket/key. The only module that tells the two apart.

Not fsspec: s3fs 2026.9 does not install beside botocore 1.45, and its local `find` missed a linked folder's files.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from offkilter.errors import OffkilterError

_DELETES_PER_CALL = 1000
_CONFLICT_TRIES = 8
_make_client: Callable[[], Any] | None = None
_borrowed_client: ContextVar[Any] = ContextVar("s3_client", default=None)


@dataclass(frozen=True)
class Entry:
    uri: str
    size: int
    modified: float  # seconds since the epoch
    version: str  # differs once the content may have changed


def is_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def use_s3_client(make_client: Callable[[], Any] | None) -> None:
    """Reach S3 through this boto3 client, such as an Airflow connection's, in place of the default one."""
    global _make_client
    _make_client = make_client
    _client.cache_clear()


@contextmanager
def through_s3_client(client: Any) -> Iterator[None]:
    """As `use_s3_client`, for one thread or coroutine of a process that serves many pipelines."""
    token = _borrowed_client.set(client)
    try:
        yield
    finally:
        _borrowed_client.reset(token)


@cache
def _client() -> Any:
    import boto3

    return _make_client() if _make_client else boto3.client("s3")


@contextmanager
def _s3(uri: str) -> Iterator[tuple[Any, str, str]]:
    """Client, bucket and key, with S3's refusals turned into the errors that callers handle."""
    from botocore.exceptions import ClientError, NoCredentialsError

    bucket, _, key = uri.removeprefix("s3://").partition("/")
    try:
        yield _borrowed_client.get() or _client(), bucket, key
    except NoCredentialsError:
        raise OffkilterError(f"{uri}: no AWS credentials were found.") from None
    except ClientError as error:
        code = error.response["Error"]["Code"]
        if code in {"NoSuchKey", "404"}:
            raise FileNotFoundError(uri) from None
        if code in {"NoSuchBucket", "AccessDenied", "403", "InvalidAccessKeyId", "SignatureDoesNotMatch"}:
            raise OffkilterError(f"{uri}: {error.response['Error']['Message']} ({code}).") from None
        raise


def read(uri: str) -> bytes:
    if not is_s3(uri):
        return Path(uri).read_bytes()
    with _s3(uri) as (client, bucket, key):
        return client.get_object(Bucket=bucket, Key=key)["Body"].read()


def stat(uri: str) -> Entry | None:
    """The file at exactly this address, if there is one."""
    if not is_s3(uri):
        return _local_entry(uri) if Path(uri).is_file() else None
    with suppress(FileNotFoundError), _s3(uri) as (client, bucket, key):
        if key and not key.endswith("/"):
            head = client.head_object(Bucket=bucket, Key=key)
            return Entry(uri, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])
    return None


def write(uri: str, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    if is_s3(uri):
        with _s3(uri) as (client, bucket, key):
            client.put_object(Bucket=bucket, Key=key, Body=content)
    else:
        with _draft(uri, content) as draft:
            draft.replace(uri)


def create(uri: str, content: bytes) -> bool:
    """Write only if nothing is there. Of several who race, exactly one gets True."""
    if is_s3(uri):
        return _create_on_s3(uri, content)
    with _draft(uri, content) as draft, suppress(FileExistsError):
        os.link(draft, uri)
        return True
    return False


def _create_on_s3(uri: str, content: bytes) -> bool:
    with _s3(uri) as (client, bucket, key):
        for tried in range(_CONFLICT_TRIES):
            try:
                client.put_object(Bucket=bucket, Key=key, Body=content, IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status == 412:
                    return False
                if status != 409:  # 409: another write to this key is under way
                    raise
                time.sleep(0.1 * 2**tried)
            else:
                return True
    raise TimeoutError(f"{uri}: S3 kept reporting a conflicting write.")


@contextmanager
def _draft(uri: str, content: bytes) -> Iterator[Path]:
    draft = Path(uri).with_name(f".{uuid.uuid4().hex}.tmp")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as sink:
            sink.write(content)
            sink.flush()
            os.fsync(sink.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def walk(folder: str) -> Iterator[Entry]:
    """Every file below a folder, in no set order. A folder that does not exist has none."""
    if is_s3(folder):
        with _s3(folder.rstrip("/") + "/") as (client, bucket, prefix):
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        uri = f"s3://{bucket}/{item['Key']}"
                        yield Entry(uri, item["Size"], item["LastModified"].timestamp(), item["ETag"])
        return
    for parent, _, names in os.walk(folder, onerror=_raise_unless_gone, followlinks=True):
        for name in names:
            with suppress(FileNotFoundError):
                yield _local_entry(f"{parent}/{name}")


def _raise_unless_gone(error: OSError) -> None:
    # A folder that can't be read must not pass for an empty one: its files would count as deleted.
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise OffkilterError(f"{error.filename}: {error.strerror}.")


def _local_entry(uri: str) -> Entry:
    found = Path(uri).stat()
    # Copying tools can keep the modification time of a corrected file, but not its change time.
    return Entry(uri, found.st_size, found.st_mtime, f"{found.st_mtime_ns}-{found.st_ctime_ns}")


def delete(uris: Iterable[str], *, below: str) -> None:
    """Remove files, and the folders inside `below` that this leaves empty."""
    doomed = list(uris)
    if is_s3(below):
        with _s3(below) as (client, bucket, _):
            keys = [{"Key": uri.removeprefix(f"s3://{bucket}/")} for uri in doomed]
            for start in range(0, len(keys), _DELETES_PER_CALL):
                batch = {"Objects": keys[start : start + _DELETES_PER_CALL]}
                for refused in client.delete_objects(Bucket=bucket, Delete=batch).get("Errors", []):
                    raise OffkilterError(f"s3://{bucket}/{refused['Key']}: not deleted: {refused['Message']}.")
        return
    for path in map(Path, doomed):
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.parents[: len(path.relative_to(below).parts) - 1]:
                folder.rmdir()


def arrow_path(uri: str) -> tuple[Any, str]:
    """pyarrow's file system and its path to the file, for reading or writing a piece at a time."""
    from pyarrow import fs

    if not is_s3(uri):
        return fs.LocalFileSystem(), uri
    with _s3(uri) as (client, bucket, key):
        keys = client._get_credentials()  # botocore has no public way from a client to its keys
        frozen = keys.get_frozen_credentials() if keys else None
        identity = (frozen.access_key, frozen.secret_key, frozen.token) if frozen else (None, None, None)
        return _arrow_s3(client, bucket, *identity), f"{bucket}/{key}"


@lru_cache(maxsize=32)
def _arrow_s3(client: Any, bucket: str, access: str | None, secret: str | None, token: str | None) -> Any:
    from pyarrow import fs

    # boto3 follows a redirect to the bucket's region, but pyarrow has to be told.
    headers = client.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
    endpoint = client.meta.endpoint_url
    return fs.S3FileSystem(
        access_key=access,
        secret_key=secret,
        session_token=token,
        region=headers.get("x-amz-bucket-region", client.meta.region_name),
        endpoint_override=None if endpoint.endswith(".amazonaws.com") else endpoint,
    )
