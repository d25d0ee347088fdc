import gc
import weakref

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


def test_operations_share_the_definitions_that_they_reach():
    schema = load_schema(SDL % b"Int!")
    find, count, again = (input_schema(each, None, schema)["$defs"] for each in (FIND, COUNT, FIND))
    assert (find.keys(), count.keys()) == ({"Filter", "Range"}, {"Range"})
    assert again == find
    assert count["Range"] is find["Range"]


def test_a_changed_schema_gets_its_own_definitions_and_the_old_one_is_freed():
    old, new = load_schema(SDL % b"Int!"), load_schema(SDL % b"String!")
    ranges = [input_schema(FIND, None, schema)["$defs"]["Range"] for schema in (old, new)]
    assert [each["properties"]["above"]["type"] for each in ranges] == ["integer", "string"]
    watched = weakref.ref(old.type_map["Filter"])
    del old
    gc.collect()
    assert watched() is None
