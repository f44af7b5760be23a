"""S3 and its like. It has no rename, and needs none: an object appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from noeva_dagster.clients.http import content_type
from noeva_dagster.locations.location import OutputFile, Site
from noeva_dagster.locations.remote_folder import FolderItem, NoReadAccess, RemoteFolder, folder_location
from noeva_dagster.locations.source import FileChanged
from noeva_dagster.model.errors import MissingExtra, StepError, TransientError
from noeva_dagster.model.options import Options, Text

# Many other services refuse those that boto3 adds by default, or store them as part of the file.
_NO_CHECKSUMS = dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required")


class S3Options(Options):
    endpoint_url: Text | None = None
    """S3: for a service other than Amazon's."""
    region: Text | None = None
    """S3."""


@contextmanager
def connect(site: Site) -> Iterator["S3"]:
    """Without `auth`, boto3 finds credentials in its usual places."""
    try:
        import boto3
        from botocore import config, exceptions
    except ImportError:
        raise MissingExtra("S3", "s3") from None
    credentials = site.credentials
    timeout = site.timeout
    try:
        new_client = partial(
            boto3.Session(credentials.user, credentials.password, credentials.token, site.options.region).client,
            "s3",
            endpoint_url=site.options.endpoint_url,
            verify=str(site.ca_file) if site.ca_file else None,  # None leaves it to AWS_CA_BUNDLE
        )
        usual = config.Config(connect_timeout=timeout, read_timeout=timeout, retries={"total_max_attempts": 1})
        client = new_client(config=usual)
        if ".amazonaws.com" not in client.meta.endpoint_url:
            client = new_client(config=usual.merge(config.Config(**_NO_CHECKSUMS)))
        with closing(client):
            yield S3(site, client)
    except exceptions.ClientError as error:
        is_transient = error.response["ResponseMetadata"].get("HTTPStatusCode", 0) in (429, 500, 502, 503, 504)
        kind = TransientError if is_transient else StepError
        raise kind(f"{site}: {error}") from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
        raise TransientError(f"{site}: {error}") from error
    except (exceptions.BotoCoreError, boto3.exceptions.Boto3Error) as error:
        raise StepError(f"{site}: {error}") from error


class S3(RemoteFolder):
    can_rename = False

    def __init__(self, site: Site, client: Any) -> None:
        super().__init__(site)
        self._client = client
        self._bucket = site.url.netloc

    def entry(self, path: str) -> FolderItem | None:
        """Any prefix of a bucket that exists is a folder, since one that was emptied cannot be told from a typo."""
        if key := path.strip("/"):
            try:
                head = self._client.head_object(Bucket=self._bucket, Key=key)
                return FolderItem(False, head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])
            except self._client.exceptions.ClientError as error:
                status = error.response["ResponseMetadata"].get("HTTPStatusCode")
                if status == 403 and path != self.site.path:
                    raise NoReadAccess(
                        f"{self.site}: the key may not look at {key}, which needs s3:GetObject and s3:ListBucket"
                    ) from None
                if status not in (403, 404):
                    raise
        return FolderItem(is_folder=True) if path == self.site.path else None

    def entries(self, folder: str) -> dict[str, FolderItem]:
        prefix = f"{folder}/".lstrip("/")
        paginator = self._client.get_paginator("list_objects_v2")
        found = {}
        for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
            for subfolder in page.get("CommonPrefixes", ()):
                name = subfolder["Prefix"][len(prefix) :]
                found[name] = FolderItem(is_folder=True)
            for item in page.get("Contents", ()):
                name = item["Key"][len(prefix) :]
                found[name] = FolderItem(False, item["Size"], item["LastModified"].timestamp(), item["ETag"])
        return found

    def download(self, path: str) -> Iterator[bytes]:
        try:
            found = self._client.get_object(Bucket=self._bucket, Key=path.strip("/"))
        except self._client.exceptions.InvalidObjectState:
            raise FileChanged("is archived, and waits until it has been restored") from None
        with closing(found["Body"]) as body:
            yield from body.iter_chunks(1 << 20)

    def remove(self, path: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=path.strip("/"))

    def upload(self, path: str, file: OutputFile) -> None:
        with tempfile.SpooledTemporaryFile(1 << 23) as copy:  # signing reads it twice
            for chunk in file.chunks():
                copy.write(chunk)
            copy.seek(0)
            self._client.upload_fileobj(copy, self._bucket, path.strip("/"), {"ContentType": content_type(path)})


LOCATION = folder_location(connect, can_move=False)
