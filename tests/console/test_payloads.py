import json

from hypothesis import given
from hypothesis import strategies as st

from counterfoil.presentation.payloads import gist, legible


def test_escaped_text_is_written_out_unless_it_cannot_be_seen():
    stored = json.dumps("Büro 😀 \u202e\x1b\ud83d \\u00e9").encode()
    assert legible(stored) == r'"Büro 😀 \u202e\u001b\ud83d \\u00e9"'
    assert legible(rb'"\u003c\u0022\u005c"') == r'"<\u0022\u005c"'


@given(st.lists(st.sampled_from(["\\", '"', "u", "00e9", "é", "😀", "\ud83d", "\ude00", "\n"])))
def test_what_is_shown_means_what_is_stored(pieces):
    stored = json.dumps("".join(pieces))
    assert json.loads(legible(stored.encode())) == json.loads(stored)


def test_a_gist_is_one_line_and_shows_that_it_was_cut():
    assert gist(b'{\n  "to": "ann",\n  "n": 1\n}', 30) == '"to": "ann", "n": 1'
    assert gist(json.dumps({"a": "😀" * 99}).encode(), 12) == '"a": "😀😀😀...'
