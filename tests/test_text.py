"""What people type, as the type that was asked for."""

import numpy as np
import pytest

from divlib.text import coerce, coerce_dict, coerce_list


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (".5", float, 0.5),
        (2, float, 2.0),
        (-0.0, float, 0.0),
        ("1e40", float, 1e40),
        (np.float64(0.1), float | None, 0.1),
        ("1e3", int, 1000),
        (np.int64(3), int, 3),
        (2**60 + 1, int, 2**60 + 1),
        ("Yes", bool, True),
        ("none", int | None, None),
        ("none", str, "none"),
        ("3", int | str, 3),
        ("stage3", int | str, "stage3"),
        ("1.10", str | None, "1.10"),
    ],
)
def test_a_value_gets_its_type(value, kind, expected):
    assert repr(coerce("x", value, kind)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "kind"),
    [("2.5", int), (True, int), (1, bool), ("nan", float), (np.inf, float), (10**400, float), (None, int), (3, str)],
    ids=lambda value: str(value)[:16],
)
def test_another_value_is_refused_by_name(value, kind):
    with pytest.raises(ValueError, match=r"^x must be"):
        coerce("x", value, kind)


def test_lists_and_dicts_may_be_text():
    assert coerce_list("x", "[2, 3]", int) == coerce_list("x", "2,3", int) == [2, 3]
    assert coerce_dict("x", "{lr: 0.1}") == coerce_dict("x", "lr=0.1") == {"lr": "0.1"}
