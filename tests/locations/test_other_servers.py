"""Servers that are set up otherwise than the usual ones, and keys in other forms."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import trustme
from cryptography.hazmat.primitives import serialization as forms

from tests import servers
from tests.support import free_port, step

pytestmark = pytest.mark.slow

ONCE = {"retry": {"attempts": 1}}
FILE = {"action": "read", "files": {"a.txt": "text"}}
OUT = {"action": "write", "to": "out"}


def keygen(*arguments):
    return subprocess.check_output(["ssh-keygen", "-q", *map(str, arguments)], text=True, stderr=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def sftp(tmp_path_factory):
    """It has three host keys, of which one is certified, and lacks the rename extension."""
    folder = tmp_path_factory.mktemp("sftp")
    keys = {
        name: servers.ssh_key(folder / name, kind) for name, kind in (("rsa", "rsa"), ("ec", "ecdsa"), ("ca", "rsa"))
    }
    keygen("-s", folder / "ca", "-I", "host", "-h", "-n", "127.0.0.1", folder / "ec.pub")
    more = [f"HostKey {folder}/rsa", f"HostKey {folder}/ec", f"HostCertificate {folder}/ec-cert.pub"]
    with servers.sftp_server(folder, *more, sftp="internal-sftp -P posix-rename") as server:
        yield SimpleNamespace(**vars(server), **keys, folder=folder)


def over_sftp(project, sftp, host="127.0.0.1", key=None, **options):
    project.keep(key=key or sftp.key, words="pass phrase")
    url = f"sftp://{sftp.user}@{host}:{sftp.port}{project.path}/there"
    return url, {"auth": {"key": "key"}, "known_hosts": "known"} | ONCE | options


def put(project, sftp, **options):
    url, options = over_sftp(project, sftp, **options)
    return project.run(FILE, {"action": "write", "to": url} | options).first_error


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("[127.0.0.?]:* {rsa}", None),
        ("junk\n@cert-authority other {ec}\n# {ec}\nother,[127.*]:{port} {host_key}", None),
        ("[127.0.0.1]:{port} {ca}\n[127.0.0.1]:{port} {rsa}", None),
        ("@cert-authority * {ca}", None),
        ("*,![127.0.0.1]:{port} {host_key}", "is not in known"),
        ("127.0.0.1 {host_key}", "is not in known"),
        ("* {host_key}\n@revoked * {host_key}", "is revoked"),
        ("@cert-authority * {rsa}", "from an authority that is not trusted"),
    ],
)
def test_known_hosts_is_read_as_openssh_reads_it(project, sftp, lines, problem):
    project.write("known", lines.format(**vars(sftp)) + "\n")
    error = put(project, sftp)
    assert error is None if problem is None else problem in error


def test_hashed_names_are_found_and_a_certificate_is_for_its_own_host(project, sftp):
    keygen("-H", "-f", project.write("known", f"[127.0.0.1]:{sftp.port} {sftp.rsa}\n"))
    assert put(project, sftp) is None
    project.write("known", f"@cert-authority * {sftp.ca}\n")
    assert "a certificate for another host" in put(project, sftp, host="localhost")


def test_a_pinned_key_need_not_be_the_one_that_the_server_prefers(project, sftp):
    own, other = (keygen("-l", "-f", sftp.folder / f"{name}.pub").split()[1] for name in ("rsa", "ca"))
    assert [put(project, sftp, host_key=pin) for pin in (sftp.rsa, own)] == [None, None]
    assert "it is not `host_key`" in put(project, sftp, host_key=other)


@pytest.mark.parametrize("lock", [forms.NoEncryption(), forms.BestAvailableEncryption(b"pass phrase")])
def test_a_key_may_be_pkcs8(project, sftp, lock):
    key = forms.load_ssh_private_key(sftp.key.encode(), None).private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, lock
    )
    auth = {"key": "key", "password": "words"}
    assert put(project, sftp, key=key.decode(), auth=auth, host_key=sftp.host_key) is None
    assert "PuTTY's form" in put(project, sftp, key="PuTTY-User-Key-File-3: ssh-ed25519", host_key=sftp.host_key)


def test_a_file_is_replaced_without_the_rename_extension(project, sftp):
    project.write("there/a.txt", "old")
    assert put(project, sftp, host_key=sftp.host_key) is None
    assert project.delivered("there") == {"a.txt": "text"}


def test_a_latin_1_name_over_sftp_is_taken_like_any_other(project, sftp):
    project.write(os.fsdecode(b"there/caf\xe9.txt"), "one")
    project.write("there/thé.txt", "two")
    url, options = over_sftp(project, sftp, host_key=sftp.host_key)
    project.run({"action": "read", "from": url} | options, OUT)
    assert project.delivered() == {"caf\\xe9.txt": "one", "thé.txt": "two"}


@pytest.mark.parametrize("refused", ["", "SIZE", "SIZE MLST", "SIZE MLST MLSD MDTM"])
def test_ftp_with_latin_1_names_links_and_commands_that_are_denied(project, refused):
    project.write("there/in/café.txt", "one")  # which this server sends in Latin-1
    (project.path / "there/in/link.txt").symlink_to(project.write("there/elsewhere.txt", "two"))
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("strict_ftp.py"), project.path / "there", port]
    with servers.running([*command, *refused.split()], port):
        url = f"ftp://127.0.0.1:{port}"
        assert project.run({"action": "read", "from": f"{url}/in"}, OUT).first_error is None
        write = {"action": "write", "to": f"{url}/new", "if_exists": "fail"}
        unchanged = [step(project.run(FILE, write), "write").figures["unchanged"] for _ in range(2)]
        project.write("there/new/a.txt", "another's")
        assert "exists with other content" in project.run(FILE, write).first_error
    assert project.delivered() == {"caf\\xe9.txt": "one", "link.txt": "two"}
    assert unchanged == [0, 1]


S3 = {"auth": {"user": "id", "password": "secret"}, "region": "us-east-1"} | ONCE


def test_s3_with_a_key_that_may_only_put_at_a_service_without_checksums_and_with_its_own_authority(
    project, monkeypatch
):
    def answer(request):
        is_plain = not any("checksum" in name.lower() or "trailer" in name.lower() for name in request.headers)
        return 403 if request.method != "PUT" else 200 if is_plain else 501, {"Connection": "close"}, ""

    authority = trustme.CA()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(project.write("ca.pem", authority.cert_pem.bytes())))
    project.keep(secret="s3-secret")
    with servers.http_server(answer, authority) as server:
        write = {"action": "write", "to": "s3://shop/in", "endpoint_url": server.url} | S3
        assert project.run(FILE, write).first_error is None
        assert "needs s3:GetObject" in project.run(FILE, write | {"if_exists": "fail"}).first_error
    assert [(seen.path, seen.body) for seen in server.seen if seen.method == "PUT"] == [("/shop/in/a.txt", b"text")]


def test_an_archived_object_waits_until_it_is_restored_and_the_others_are_taken(project):
    project.keep(secret="s3-secret")
    port = free_port()
    with servers.s3_server(port):
        endpoint = f"http://127.0.0.1:{port}"
        client = boto3.Session("id", "s3-secret", region_name="us-east-1").client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="shop")
        for key, kind in (("cold", "GLACIER"), ("warm", "STANDARD")):
            client.put_object(Bucket="shop", Key=key, Body=b"x", StorageClass=kind)
        result = project.run(
            {"action": "read", "from": "s3://shop", "endpoint_url": endpoint, "only_new": True} | S3, OUT
        )
        assert [*project.delivered()] == ["warm"]
        assert result.steps[0].warnings == ["cold is archived, and waits until it has been restored"]
        client.restore_object(Bucket="shop", Key="cold", RestoreRequest={"Days": 1})
        assert project.run().records("read")["name"].to_list() == ["cold"]
