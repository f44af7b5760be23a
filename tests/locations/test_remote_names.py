"""Names that collide on a server."""

import hashlib
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from noeva_dagster.locations.location import OutputFile
from noeva_dagster.locations.remote_folder import FolderItem, RemoteFolder
from noeva_dagster.locations.s3 import S3
from noeva_dagster.model.errors import StepError


class InMemory(RemoteFolder):
    can_rename = False

    def __init__(self, files, if_exists):
        options = SimpleNamespace(if_exists=if_exists)
        site = SimpleNamespace(path="/", options=options, owner="test", require_lock=lambda: None)
        site.attempted = set()
        site.delivered = set()
        super().__init__(site)
        self.files = files

    def entry(self, path):
        return FolderItem(False, len(self.files[path])) if path in self.files else None

    def entries(self, folder):
        raise NotImplementedError

    def download(self, path):
        yield self.files[path]

    def upload(self, path, file):
        self.files[path] = b"".join(file.chunks())

    def remove(self, path):
        del self.files[path]


def output(name, content):
    return OutputFile(name, len(content), hashlib.sha256(content).hexdigest(), lambda: iter([content]))


def test_an_earlier_version_is_not_kept_under_a_name_that_is_being_delivered():
    folder = InMemory({"/a.csv": b"old"}, "new_version")
    result = folder.deliver([output("a.csv", b"new"), output("a.1.csv", b"other")])
    assert folder.files == {"/a.csv": b"new", "/a.1.csv": b"other", "/a.2.csv": b"old"}
    assert result.versions == {"a.csv": "a.2.csv"}


def test_an_s3_object_does_not_hide_the_prefix_of_the_same_name():
    def stored(key):
        return {"Key": key, "Size": 1, "LastModified": datetime.now(UTC), "ETag": "1"}

    pages = {
        "": {"CommonPrefixes": [{"Prefix": "orders/"}], "Contents": [stored("orders")]},
        "orders/": {"Contents": [stored("orders/"), stored("orders/a.csv")]},
    }
    client = Mock()
    client.get_paginator().paginate.side_effect = lambda **asked: [pages[asked["Prefix"]]]
    bucket = S3(SimpleNamespace(url=SimpleNamespace(netloc="shop"), path="/", skipped=()), client)
    assert sorted(file.name for file in bucket.listing(recursive=True)) == ["orders", "orders/a.csv"]


def test_a_folder_that_holds_itself_is_an_error_and_not_a_shorter_listing():
    folder = InMemory({}, "replace")
    folder.site.skipped = ()
    folder.entry = lambda _: FolderItem(True)
    folder.entries = lambda _: {"a.csv": FolderItem(False, 1), "link": FolderItem(True)}
    assert [file.name for file in folder.listing(recursive=False)] == ["a.csv"]
    with pytest.raises(StepError, match="nested over the limit of 30 levels, at link/link/"):
        folder.listing(recursive=True)
