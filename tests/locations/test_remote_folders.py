import os
import uuid
from types import SimpleNamespace

import boto3
import pytest
import trustme

from noeva_dagster import Pipeline
from tests import servers
from tests.support import free_port, refusal

pytestmark = pytest.mark.slow

ONCE = {"retry": {"attempts": 1}}


@pytest.fixture(scope="module")
def sftp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sftp")
    with servers.sftp_server(folder) as server:
        options = {"auth": {"user": server.user, "key": "key"}, "host_key": server.host_key}
        yield SimpleNamespace(
            url=f"sftp://127.0.0.1:{server.port}{folder}",
            options=options,
            secrets={"key": server.key},
            folder=folder,
            port=server.port,
        )


def ftp_site(folder, scheme):
    authority = trustme.CA()
    port = free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    with servers.ftp_server(folder, port, scheme == "ftps" and folder / "own.pem"):
        options = {"auth": {"password": "password"}, "ca_file": str(folder / "ca.pem")}
        yield SimpleNamespace(
            url=f"{scheme}://shop@127.0.0.1:{port}", options=options, secrets={"password": "ftp-password"}
        )


@pytest.fixture(scope="module")
def ftp(tmp_path_factory):
    yield from ftp_site(tmp_path_factory.mktemp("ftp"), "ftp")


@pytest.fixture(scope="module")
def ftps(tmp_path_factory):
    yield from ftp_site(tmp_path_factory.mktemp("ftps"), "ftps")


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    with servers.s3_server(port):
        endpoint = f"http://127.0.0.1:{port}"
        boto3.Session("id", "s3-secret", region_name="us-east-1").client("s3", endpoint_url=endpoint).create_bucket(
            Bucket="shop"
        )
        options = {"auth": {"user": "id", "password": "password"}, "endpoint_url": endpoint, "region": "us-east-1"}
        yield SimpleNamespace(url="s3://shop", options=options, secrets={"password": "s3-secret"})


class Place:
    def __init__(self, project, site):
        project.keep(**site.secrets)
        self.project = project
        self.options = site.options
        self.url = f"{site.url}/{uuid.uuid4().hex}/a%20b"

    def put(self, files, **options):
        write = {"action": "write", "to": self.url} | self.options | options
        # Built in Python, since megabytes of text take seconds as YAML.
        steps = [{"name": "read", "action": "read", "files": files}, {"name": "write"} | write]
        return self.project.run(pipeline=Pipeline(name="put", steps=steps)).steps[1]

    def get(self, **options):
        read = {"action": "read", "from": self.url, "recursive": True} | self.options | options
        out = f"out/{uuid.uuid4().hex}"
        result = self.project.run(read, {"action": "write", "to": out, "if_exists": "replace"})
        return result.steps[0].error or self.project.delivered(out)


@pytest.fixture(params=["sftp", "ftp", "ftps", "s3"])
def place(request, project):
    return Place(project, request.getfixturevalue(request.param))


def test_files_go_there_and_back(place):
    files = {"é 1.csv": "x" * 5_000_000, "sub/b.txt": "", "c.part": "half"}
    assert place.put(files).figures["unchanged"] == 0
    assert place.put(files).figures["unchanged"] == 3
    assert place.get() == {"sub/b.txt": "", "é 1.csv": files["é 1.csv"]}
    assert list(place.get(match="txt$")) == ["sub/b.txt"]
    assert place.get(min_age="1h") == {}
    assert place.get(**{"from": f"{place.url}/sub/b.txt"}) == {"b.txt": ""}


def test_only_new_and_if_exists(place):
    place.put({"a.csv": "one"})
    assert place.get(only_new=True) == {"a.csv": "one"}
    assert place.get(only_new=True) == {}
    assert "`if_exists` is `fail`" in place.put({"a.csv": "two"}, if_exists="fail").error
    place.put({"a.csv": "two"}, if_exists="new_version")
    assert place.get(only_new=True) == {"a.1.csv": "one", "a.csv": "two"}


def test_a_lost_connection_leaves_the_last_good_file_and_never_a_shorter_one(project, sftp):
    place = Place(project, sftp)
    good = os.urandom(400_000).hex()
    place.put({"a": good})
    with servers.cutting_proxy(sftp.port, 300_000) as port:
        cut = place.url.replace(str(sftp.port), str(port), 1)
        assert place.put({"a": good[::-1]}, to=cut, **ONCE).error.startswith(cut)
        assert place.get(**{"from": cut}, **ONCE).startswith(cut)
    assert place.get() == {"a": good}
    place.put({"a": "new"})
    assert list(sftp.folder.rglob(".noeva-*")) == []


def test_a_host_key_that_is_unknown_or_changed_is_refused(project, sftp):
    place = Place(project, sftp)
    other = servers.ssh_key(project.path / "other")
    assert "host key has changed" in place.put({"a": ""}, host_key=other).error
    known = {"host_key": None, "known_hosts": "known"}
    assert "is not in known" in place.put({"a": ""}, **known).error
    project.write("known", f"[127.0.0.1]:{sftp.port} {other}\n")
    assert "host key has changed" in place.put({"a": ""}, **known).error
    project.write("known", f"[127.0.0.1]:{sftp.port} {sftp.options['host_key']}\n")
    assert place.put({"a": ""}, **known).status == "ok"
    assert "refused the credentials" in place.get(auth={"user": sftp.options["auth"]["user"], "password": "key"})


def test_ftps_verifies_the_certificate_and_says_what_is_missing(project, ftps):
    place = Place(project, ftps)
    assert "certificate is not trusted" in place.get(ca_file=None)
    assert place.get().endswith("no such file or folder")


def test_a_password_is_never_part_of_a_url(project):
    assert "never part of a URL" in refusal(project, {"action": "read", "from": "ftp://a:b@127.0.0.1/"})
