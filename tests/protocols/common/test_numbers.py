"""Numbers keep their digits in JSON, YAML, templates and expressions."""

import copy
import json
import pickle
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crank.protocols.common.expressions import Expression, TooCostly
from crank.protocols.common.jsontext import (
    decode,
    decode_message,
    encode,
    encode_canonical,
    to_text,
)
from crank.protocols.common.templates import as_text
from crank.protocols.common.yamltext import load_yaml

LOW, HIGH = "12345678901234567.88", "12345678901234567.89"
FRACTIONS = st.from_regex(r"-?(0|[1-9][0-9]{0,24})\.0{0,12}[0-9]{1,24}", fullmatch=True)
EXPONENTS = st.from_regex(r"-?[1-9](\.[0-9]{1,24})?[eE][-+]?[0-9]{1,2}", fullmatch=True)


@given(FRACTIONS | EXPONENTS)
def test_a_number_keeps_its_value_and_gains_no_exponent(text):
    for number in (decode(text.encode()), load_yaml(text.encode())):
        assert isinstance(number, float)
        assert json.loads(json.dumps(number)) == number == float(text)
        assert Decimal(to_text(number)) == Decimal(as_text(number)) == Decimal(text)
        assert "e" in text.lower() or "e" not in to_text(number)
        assert "e" not in as_text([number])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_an_ordinary_float_stays_plain_and_keeps_its_digest(number):
    assert type(decode(encode(number))) is float
    for text in (repr(number), as_text(number)):
        if "." in text:
            assert encode_canonical(decode(text.encode())) == msgspec.json.encode(number)


@pytest.mark.parametrize(
    ("text", "kept", "sent"),
    [
        ("1.10", "1.1", "1.1"),
        ("5.00", "5.0", "5.0"),
        ("0.000000010", "0.000000010", "0.000000010"),
        ("1E-8", "1e-8", "0.00000001"),
        ("1e18", "1e18", "1000000000000000000"),
        ("1e300", "1e300", "1e300"),
        ("1e-400", "1e-400", "1e-400"),
        ('["1e-8]",1e-8]', '["1e-8]",1e-8]', '["1e-8]",0.00000001]'),
    ],
)
def test_how_a_number_is_spelled(text, kept, sent):
    value = decode(text.encode())
    assert (to_text(value), as_text(value)) == (kept, sent)


@pytest.mark.parametrize("text", ["1e999", "1e-99999", "1e-" + "9" * 30, "0." + "3" * 5000])
def test_a_number_out_of_range_stays_text(text):
    assert decode_message(text.encode()) == load_yaml(text.encode()) == text


def test_yaml_s_own_spellings_become_json():
    numbers = load_yaml(f"- +00{HIGH}\n- .00000001\n- 5.".encode())
    assert to_text(numbers) == f"[{HIGH},0.00000001,5.0]"


def test_copies_keep_their_digits():
    number = decode(HIGH.encode())
    assert str(copy.deepcopy(number)) == str(pickle.loads(pickle.dumps(number))) == HIGH


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"[?@ > `{LOW}`]", f"[{HIGH}]"),
        (f"[?@ == `{LOW}`]", f"[{LOW}]"),
        ("[?@ < `12345678901234568`] | length(@)", "3"),
        ("`1.000000000000000001` == `1.0`", "false"),
        (f"contains([@[0]], `{LOW}`)", "false"),
        (f'`{{"a": [{HIGH}]}}`', f'{{"a":[{HIGH}]}}'),
        ("sort(@)", f"[1,{LOW},{HIGH}]"),
        ("sort_by(@, &@)", f"[1,{LOW},{HIGH}]"),
        ("[max(@), min(@[:2]), max_by(reverse(@), &@)]", f"[{HIGH},{LOW},{HIGH}]"),
        ("sum(@)", "24691357802469136.77"),
        ("avg(@) > `8e15`", "true"),
        ("[floor(@[0]), ceil(@[0])]", "[12345678901234567,12345678901234568]"),
        (f"abs(`-{HIGH}`)", HIGH),
        ("to_string(@[:1])", f'"[{HIGH}]"'),
        (f"to_number('{HIGH}')", HIGH),
        ("type(@[0])", '"number"'),
    ],
)
@pytest.mark.parametrize("from_caller", [False, True])
def test_expressions_work_on_the_digits(expression, expected, from_caller):
    value = decode(f"[{HIGH},{LOW},1]".encode())
    assert to_text(Expression(expression, from_caller=from_caller).search(value)) == expected


def test_a_caller_pays_for_repeating_a_long_number():
    repeating = Expression("|".join(["[@,@]"] * 6), from_caller=True)
    assert repeating.search(0.3)
    with pytest.raises(TooCostly):
        repeating.search(decode(b"0." + b"3" * 4000))
