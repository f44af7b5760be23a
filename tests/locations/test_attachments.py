import base64
from email.message import EmailMessage
from email.policy import SMTP

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noeva_dagster.locations.attachments import attachments_of
from noeva_dagster.model.records import unsafe_name
from tests.servers import mail


def files(message):
    raw = message if isinstance(message, bytes) else message.as_bytes(policy=SMTP)
    return {file.name.split("_", 2)[2]: file.damage or content for file, content in attachments_of(raw).items()}


def with_part(headers, body=b"x", ending=b"\r\n--b--\r\n"):
    return b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n" + headers + b"\r\n\r\n" + body + ending


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        (b'filename="=?utf-8?B?Y2Fmw6kuY3N2?="', "café.csv"),
        (b"filename*=iso-8859-1''caf%E9.csv", "café.csv"),
        (b"filename*0*=utf-8''caf%C3%A9; filename*1=.csv", "café.csv"),
        ('filename="café.csv"'.encode(), "café.csv"),
        (b'filename="../../etc/passwd"', "passwd"),
        (b'filename="C:\\\\Users\\\\a.csv"', "a.csv"),
        (b'filename=".."', "attachment.txt"),
        (b"filename*=utf-8''a%0A%00%1Bb%E2%80%AEvsc.exe", "a b_vsc.exe"),
        (b"filename*=nonsense''a.csv", "a.csv"),
        (f'filename="{"é" * 300}.csv"'.encode(), f"{'é' * 73}.csv"),
    ],
)
def test_a_name_is_decoded_and_made_safe(parameter, name):
    assert files(with_part(b"Content-Disposition: attachment; " + parameter)) == {name: b"x"}


def test_two_attachments_of_one_name_are_two_files():
    message = mail("s", [("a.csv", "1"), ("a.csv", "1"), ("A.csv", "3"), ("a.1.csv", "4")])
    assert files(message) == {"a.csv": b"1", "a.1.csv": b"1", "A.2.csv": b"3", "a.1.1.csv": b"4"}


def test_a_logo_is_no_attachment_and_an_inline_file_is_one():
    message = mail("s")
    message.add_alternative("<img src='cid:logo'><img src='cid:other'>", subtype="html")
    message.get_payload(1).add_related(b"logo", "image", "png", cid="<logo>", filename="logo.png", disposition="inline")
    message.add_attachment(b"other", "image", "png", cid="<other>", filename="other.png", disposition="inline")
    message.add_attachment(b"scan", "image", "png", cid="<scan>", filename="scan.png", disposition="inline")
    message.add_attachment("a,b", subtype="csv", filename="a.csv", disposition="inline")
    message.add_attachment(b"%PDF", "application", "pdf")
    assert files(message) == {"scan.png": b"scan", "a.csv": b"a,b\r\n", "attachment.pdf": b"%PDF"}


def test_a_forwarded_mail_gives_its_attachments():
    inner = mail("inner", {"a.csv": "1"})
    outer = mail("outer", {"a.csv": "2"})
    outer.add_attachment(inner, filename="inner.eml")
    assert files(outer) == {"a.csv": b"2", "a.1.csv": b"1"}
    headers = b"Content-Type: message/rfc822\r\nContent-Transfer-Encoding: base64"
    assert files(with_part(headers, base64.encodebytes(inner.as_bytes()))) == {"a.csv": b"1"}


def test_a_mail_may_be_nothing_but_a_file_and_its_bytes_are_kept():
    message = EmailMessage()
    message.set_content(b"\xff\0\r\n", "application", "pdf", filename="a.pdf")
    assert files(message) == {"a.pdf": b"\xff\0\r\n"}
    headers = b"Content-Type: text/csv; charset=latin-1; name=a.csv\r\nContent-Transfer-Encoding: 8bit"
    assert files(with_part(headers, b"caf\xe9\r\n1")) == {"a.csv": b"caf\xe9\r\n1"}


def test_damage_is_noticed():
    headers = b"Content-Type: text/csv; name=a.csv\r\nContent-Transfer-Encoding: base64"
    assert "ends in the middle" in files(with_part(headers, b"YWJj", ending=b""))["a.csv"]
    assert "encoding is broken" in files(with_part(headers, b"YWJjZ"))["a.csv"]
    assert files(b"Content-Type: multipart/mixed\r\n\r\ntext") == {"mail.eml": "the mail cannot be taken apart"}
    assert [*files(b"Content-Type: message/rfc822\r\n\r\n" * 3000)] == ["mail.eml"]


IN_BASE64 = b"Content-Type: text/csv; name=a.csv\r\nContent-Transfer-Encoding: base64"


@pytest.mark.parametrize("body", [b"YQ==\r\nYmM=\r\nZGVm", b"YQ==YmM=ZGVm", b"YQ=\r\n=YmNk\r\nZWY=\r\n"])
def test_base64_in_padded_pieces_is_read_whole(body):
    assert files(with_part(IN_BASE64, body)) == {"a.csv": b"abcdef"}


@pytest.mark.parametrize("body", [b"YQ==\r\nYmNkZ", b"YQ==\r\nYm?M=", b"YQ==\r\nYm\xffM="])
def test_a_broken_later_piece_is_damage(body):
    assert "encoding is broken" in files(with_part(IN_BASE64, body))["a.csv"]


def test_a_forwarded_mail_in_padded_pieces_is_read_whole():
    inner = mail("inner", {"a.csv": "1"}).as_bytes()
    body = base64.encodebytes(inner[:100]) + base64.encodebytes(inner[100:])
    headers = b"Content-Type: message/rfc822\r\nContent-Transfer-Encoding: base64"
    assert files(with_part(headers, body)) == {"a.csv": b"1"}


def from_a_mac(subtype):
    fork = b"Content-Type: application/applefile; name=a.csv\r\nContent-Transfer-Encoding: base64\r\n\r\nAAUWBwAC"
    parts = b"--c\r\n" + fork + b"\r\n--c\r\n" + IN_BASE64 + b"\r\n\r\nYQ==Yg==\r\n--c--"
    return with_part(b"Content-Type: multipart/" + subtype + b"; boundary=c", parts)


@pytest.mark.parametrize("subtype", [b"appledouble", b"mixed"])
def test_a_resource_fork_leaves_the_name_to_its_file(subtype):
    assert files(from_a_mac(subtype)) == {"a.csv": b"ab"}


def test_a_mail_keeps_the_fingerprint_that_homes_know_it_by():
    (file,) = attachments_of(from_a_mac(b"appledouble"))
    assert file.name == "undated_d103c59328d8_a.csv"


@pytest.mark.parametrize(("subtype", "name"), [("ms-tnef", "winmail.dat"), ("pkcs7-mime", "smime.p7m")])
def test_a_container_is_one_file_and_stays_closed(subtype, name):
    message = mail("s")
    message.add_attachment(b"packed", "application", subtype, filename=name)
    assert files(message) == {name: b"packed"}


def test_mails_without_a_message_id_are_told_apart():
    def names(text, **headers):
        return [
            each.name for each in attachments_of(mail("s", {"a": text}, **{"Message-ID": None} | headers).as_bytes())
        ]

    assert names("1") == names("1", Received="by another server")
    assert names("1") not in (names("2"), names("1", Date="Mon, 02 Mar 2026 10:00:01 +0100"))
    assert names("1")[0][:11] == "2026-03-02_"
    assert names("1", Date=None)[0][:8] == "undated_"


PIECES = st.lists(st.sampled_from([*(bytes([n]) for n in b"\"';*=?/\\.\xff\0 %a<@"), b"=?utf-8?b?", b"?=", b"\r\n "]))


@given(PIECES.map(b"".join), st.sampled_from([b"filename=", b"filename*=", b"filename*0*="]))
def test_no_header_breaks_it(text, parameter):
    heading = b"".join(name + b": " + text + b"\r\n" for name in (b"From", b"Subject", b"Date", b"Message-ID"))
    (file,) = attachments_of(heading + with_part(b"Content-Disposition: attachment; " + parameter + text))
    assert not unsafe_name(file.name)
    assert "/" not in file.name
