"""The numbers in docs/limits.md are those of the code."""

import re
from importlib import import_module
from pathlib import Path

import attrs

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "min": 60, "h": 3600, "days": 86400, "%": 0.01}
QUANTITY = re.compile(rf"(\d+(?:,\d{{3}})*) ?({'|'.join(UNITS)})?(?![a-z])")


def value_of(module, name):
    """Look up a constant, a setting's default as `Type.field`, or a property of an instance."""
    kind, _, field = name.partition(".")
    if field and kind.isidentifier():
        return attrs.fields_dict(getattr(module, kind))[field].default
    return eval(name, vars(module))


def test_every_number_in_the_table_is_the_codes():
    rows = [
        line.split("|")[1:3] for line in PAGE.read_text("utf-8").splitlines() if line[:2] == "| "
    ]
    stated, actual = {}, {}
    for bound, cell in rows:
        text, _, source = cell.partition("<!--")
        stated[bound] = [
            int(digits.replace(",", "")) * UNITS.get(unit, 1)
            for digits, unit in QUANTITY.findall(text)
        ]
        module, _, names = source.removesuffix("--> ").strip().partition(":")
        actual[bound] = [value_of(import_module(f"crank.{module}"), each) for each in names.split()]
    assert len(stated) == len(rows) > 50
    assert stated == actual
