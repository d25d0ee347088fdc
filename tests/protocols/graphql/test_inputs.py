import gc
import weakref

import pytest

from crank.protocols.common.errors import ConfigError
from crank.protocols.common.jsontext import decode, encode
from crank.protocols.common.schemas import portable, restore_names
from crank.protocols.graphql.documents import parse_query
from crank.protocols.graphql.inputs import input_schema
from crank.protocols.graphql.schema import load_schema

SDL = b"""
input Filter { not: Filter, size: Range }
input Range { above: %b }
type Query { find(where: Filter): Int, count(within: Range): Int }
"""
FIND = parse_query("query ($where: Filter) { find(where: $where) }", None)
COUNT = parse_query("query ($within: Range) { count(within: $within) }", None)


def test_what_an_operation_lists_does_not_depend_on_the_others():
    alone = portable(input_schema(COUNT, None, load_schema(SDL % b"Int!")))
    schema = load_schema(SDL % b"Int!")
    find, count, again = (portable(input_schema(it, None, schema)) for it in (FIND, COUNT, FIND))
    assert (count, again) == (alone, find)
    assert find == portable(decode(encode(input_schema(FIND, None, schema))))
    assert count["properties"]["within"]["anyOf"][0]["required"] == ["above"]


def test_renaming_a_field_of_one_operation_leaves_the_others_as_they_were():
    long = "n" * 70
    schema = load_schema(SDL % f"Int, {long}: Int".encode())
    first, _, second = (portable(input_schema(it, None, schema)) for it in (COUNT, FIND, COUNT))
    assert first == second
    (renamed,) = first["properties"]["within"]["anyOf"][0]["properties"].keys() - {"above"}
    assert restore_names(second, {"within": {renamed: 1}}) == {"within": {long: 1}}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("{ count @often }", "Unknown directive"),
        ("{ count @skip(if: true) @skip(if: true) }", "only be used once"),
        ("{ ...Gone }", "Unknown fragment"),
        ("{ count } fragment Spare on Query { count }", "never used"),
        ("{ ... on Range { above } }", "non composite type"),
        ("{ count, count: find }", "conflict"),
    ],
)
def test_each_kind_of_rule_applies_to_a_query_that_has_its_subject(query, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_query(query, None).check(load_schema(SDL % b"Int"))


def test_a_changed_schema_gets_its_own_definitions_and_the_old_one_is_freed():
    old, new = load_schema(SDL % b"Int!"), load_schema(SDL % b"String!")
    ranges = [input_schema(FIND, None, schema)["$defs"]["Range"] for schema in (old, new)]
    assert [each["properties"]["above"]["type"] for each in ranges] == ["integer", "string"]
    watched = weakref.ref(old.type_map["Filter"])
    del old
    gc.collect()
    assert watched() is None
