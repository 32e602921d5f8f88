"""Recognising renamed functions and ports."""

import pytest

from chainfold.synthesizer.model.chain import find_renames


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ({"a": 1, "b": 2}, {"c": 2, "d": 1}, {"a": "d", "b": "c"}),
        ({"a": 1, "kept": 1}, {"c": 1, "kept": 1}, {"a": "c"}),
        ({"a": 1}, {"c": 2}, {}),
        ({"a": 1, "b": 1}, {"c": 1}, {}),
        ({"a": 1}, {"c": 1, "d": 1}, {}),
    ],
)
def test_only_an_unambiguous_signature_makes_a_rename(old, new, found):
    assert find_renames(old, new) == found
