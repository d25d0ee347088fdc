import pytest

from crank.output.redaction import Redactor

HIDDEN = "[redacted]"


@pytest.mark.parametrize(
    ("rule", "value", "expected"),
    [
        (
            "card",
            [{"a": {"CARD": {"n": 1}}, "discard": 2}],
            [{"a": {"CARD": HIDDEN}, "discard": 2}],
        ),
        (
            "user.email",
            {"x": {"User": [[{"email": "a"}]]}, "email": "b"},
            {"x": {"User": [[{"email": HIDDEN}]]}, "email": "b"},
        ),
        ("user.email", {"user.email": "a"}, {"user.email": HIDDEN}),
        ("пароль", {"ПАРОЛЬ": "a"}, {"ПАРОЛЬ": HIDDEN}),
        ('a"b', {'A"B': None}, {'A"B': HIDDEN}),
        ("card", "card", "card"),
    ],
)
def test_a_rule_matches_at_any_depth_in_any_case_and_changes_no_original(rule, value, expected):
    before = repr(value)
    assert Redactor([rule]).apply(value) == expected
    assert repr(value) == before
