import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from noeva_dagster.security.masks import Masks

SECRETS = ["abcab", "abcabcé", "line one\nline two"]


@given(st.lists(st.sampled_from([*SECRETS, "ab", "c", "\n", "é"])), st.data())
def test_a_stream_is_masked_like_the_whole_text_wherever_it_is_cut(parts, data):
    text = "".join(parts).encode()
    pieces = []
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    with Masks(SECRETS).stream(pieces.append) as sink:
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            sink(text[start:end])
    assert b"".join(pieces).decode() == Masks(SECRETS).text(text.decode())


def test_other_spellings_and_a_cut_value_are_masked():
    assert Masks(['a "b"/c long']).text(r'a \"b\"/c long, a%20%22b%22%2Fc%20long, a "b"/…') == "***, ***, ***"


def test_the_parts_of_a_sealed_text_are_masked_in_messages_and_not_in_records():
    masks = Masks().plus(["./Bank X/out/{{run_date}}/", "sftp://files.example.test/in", "select * from payments"])
    assert masks.text("/srv/Bank X/out/2026-01-01 is out of reach") == "/srv/***/***/2026-01-01 is out of reach"
    assert masks.text("files.example.test: no such table: payments") == "***: no such table: ***"
    assert masks.frame(pl.DataFrame({"text": ["payments"]})).item() == "payments"
