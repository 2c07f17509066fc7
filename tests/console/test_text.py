import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.console import text

HIDDEN = "\0\t\r\x1b\x7f\x85\xa0\xad\u034f\u061c\u115f\u180e\u200b\u200f\u2028\u202e\u2066\u2800\u3164\ufe0f\ufeff"


@pytest.mark.parametrize("char", [*HIDDEN, "\U000e0041", "\U000e0100", "\ue000"], ids=ascii)
def test_a_hidden_character_is_named_wherever_it_stands(char):
    for shown in (text.value({char: [char]}), text.prose(char), text.path([char]), text.spelt_out(char)):
        assert char not in shown
        assert f"U+{ord(char):04X}" in shown
    assert char not in text.excerpt(char) + text.as_ascii(char)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*HIDDEN, "\n", "<mark>", "U+202E", "&amp;", " "]) | st.text(max_size=3)).map("".join))
def test_what_is_shown_determines_the_text(original):
    pieces = re.split(r"<mark>(.*?)</mark>(?:<br>)?", str(text.marked(original)))
    plain, marks = pieces[::2], [*pieces[1::2], ""]
    assert "<" not in "".join(plain)
    hidden = ["".join(chr(int(code[2:], 16)) for code in mark.split()) for mark in marks]
    assert "".join(html.unescape(a) + b for a, b in zip(plain, hidden, strict=True)) == original


def test_different_values_never_look_the_same():
    values = [1, 1.0, True, "1", "true", None, "null", 0, -0.0, "", " ", [], {}, "[]", [1], {"0": 1}, {"[0]": 1}]
    assert len({re.sub("<.*?>", "", text.value(value)) for value in values}) == len(values)


def test_look_alike_letters_and_reordered_digits_are_pointed_out():
    assert "not all ASCII" in text.value({"p\u0430yee": 1})
    assert "not all ASCII" in text.value("p\u0430ypal")
    assert '<bdo dir="ltr">\u05d0 100 200</bdo>' in text.value("\u05d0 100 200")
    assert "<bdo" not in text.value("Müller")


def test_an_argument_is_shown_whole_and_cut_state_says_so():
    assert "x" * 200_000 in text.value("x" * 200_000)
    assert "cut short" in text.excerpt(["x" * 200_000])
    assert len(text.excerpt(["x" * 200_000])) < 5000
