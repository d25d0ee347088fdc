"""A body that names only a parent with a discriminator."""

import json

import pytest

from crank.protocols.common.bounds import FIXED
from crank.protocols.common.jsontext import encode
from crank.protocols.common.schemas.inlining import SUBTYPES_CUT
from tests.imports import json_body, openapi
from tests.protocols.rest.openapi.sending import BYTES, ENCODED, FILE, TEXT, content, parts, ref


def child(parent, field, schema=TEXT, **rest):
    return {"allOf": [parent, {"properties": {field: schema}}], **rest}


def pets(discriminator=None, **more):
    pet = {
        "properties": {"kind": TEXT, "name": TEXT},
        "required": ["kind"],
        "discriminator": {"propertyName": "kind", **(discriminator or {})},
    }
    schemas = {"Pet": pet, "Cat": child(ref("Pet"), "lives"), "Lion": child(ref("Cat"), "mane")}
    return {"schemas": schemas | {"Dog": child(ref("Pet"), "bark")} | more}


def subtypes(schema):
    """Each subtype's fields, with the values of those that choose it."""
    return {
        each["title"]: {name: field.get("enum") for name, field in each["properties"].items()}
        for each in schema.get("anyOf", [None])[:-1]
    }


@pytest.fixture
def body_of(bench):
    async def body_of(schema, components):
        operation = {"operationId": "op", "requestBody": json_body(schema)}
        bench.plan = await bench.run(openapi({"/a": {"post": operation}}, components=components))
        return bench.operations["op"]["input"]["properties"]["body"]

    return body_of


async def test_subtypes_by_all_of_and_by_mapping_at_any_depth(body_of):
    mapping = {"cat": "Cat", "kitten": ref("Cat")["$ref"], "fish": "Fish"}
    fish = {
        "properties": {"fins": TEXT},
        "discriminator": {"propertyName": "water", "mapping": {"salt": "Shark"}},
    }
    components = pets({"mapping": mapping}, Fish=fish, Shark={"properties": {"teeth": TEXT}})
    body = await body_of(ref("Pet"), components)
    assert list(body["properties"]) == ["kind", "name"]
    assert subtypes(body) == {
        "Cat": {"kind": ["cat", "kitten"], "lives": None},
        "Dog": {"kind": ["Dog"], "bark": None},
        "Lion": {"kind": ["Lion"], "mane": None, "lives": None},
        "Fish": {"kind": ["fish"], "fins": None},
        "Shark": {"kind": ["fish"], "water": ["salt"], "teeth": None, "fins": None},
    }


async def test_a_subtype_brings_its_own_subtypes_and_not_its_siblings(body_of):
    components = pets({"mapping": {"dog": "Dog", "lion": "Lion"}})
    fields = {"cat": ref("Cat"), "dog": ref("Dog")}
    body = await body_of({"type": "array", "items": {"properties": fields}}, components)
    cat, dog = body["items"]["properties"].values()
    assert subtypes(cat) == {"Lion": {"kind": ["lion"], "mane": None}}
    assert (subtypes(dog), set(dog["properties"])) == ({}, {"kind", "name", "bark"})


async def test_a_parent_within_a_body_or_within_its_own_subtype(body_of):
    components = pets(Dog=child(ref("Pet"), "friend", {"allOf": [ref("Pet")], "nullable": True}))
    body = await body_of({"type": "array", "items": ref("Pet")}, components)
    (dog,) = (each for each in body["items"]["anyOf"] if each.get("title") == "Dog")
    assert "lives" in json.dumps(dog["properties"]["friend"])


async def test_values_are_spelled_as_the_schemas_spell_them(body_of):
    components = pets(Dog=child(ref("Pet"), "kind", {"const": "hound"}))
    components["schemas"]["Pet"]["properties"]["kind"] = {"enum": ["CAT", "hound", "big"]}
    assert subtypes(await body_of(ref("Pet"), components)) == {
        "Cat": {"kind": ["CAT"], "lives": None},
        "Dog": {"kind": ["hound"]},
        "Lion": {"mane": None, "lives": None},
    }


async def test_swagger_with_autorests_values_in_another_file(send, bench):
    base = {"properties": {"kind": TEXT}, "discriminator": "kind"}
    sql = child(ref("Job", "definitions"), "@script", **{"x-ms-discriminator-value": "USql"})
    bench.source.with_name("jobs.json").write_text(
        json.dumps({"definitions": {"Job": base, "Sql": sql}})
    )
    body = {"name": "job", "in": "body", "schema": {"$ref": "jobs.json#/definitions/Job"}}
    arguments = {"body": {"kind": "USql", "script": "s"}}
    request = await send({"parameters": [body]}, arguments, swagger="2.0")
    assert json.loads(request.body) == {"kind": "USql", "@script": "s"}
    published = bench.operations["op"]["input"]["properties"]["body"]
    assert subtypes(published) == {"Sql": {"kind": ["USql"], "script": None}}


@pytest.mark.parametrize("kind", ["Lion", "a value that the description does not name"])
async def test_closed_types_do_not_refuse_each_others_fields(send, kind):
    components = pets()
    for schema in components["schemas"].values():
        schema["additionalProperties"] = False
    lion = {"kind": kind, "name": "n", "lives": "9", "mane": "m"}
    operation = {"requestBody": json_body(ref("Pet"))}
    assert json.loads((await send(operation, {"body": lion}, components=components)).body) == lion
    assert await send(operation, {"body": {}}, components=components) == "invalid_arguments"


async def test_a_form_takes_its_subtypes_fields_and_files(send):
    components = pets(Dog=child(ref("Pet"), "photo", FILE))
    arguments = {"kind": "Dog", "mane": "m", "photo": ENCODED}
    operation = content("multipart/form-data", ref("Pet"))
    sent = parts(await send(operation, arguments, components=components, openapi="3.1.0"))
    assert [(name, data) for name, _, _, data in sent] == [
        ("kind", b"Dog"),
        ("mane", b"m"),
        ("photo", BYTES),
    ]


async def test_a_broken_subtype_is_reported_and_costs_no_operation(body_of, bench):
    components = pets({"mapping": {"eel": "#/nowhere"}}, Dog=child(ref("Pet"), "a", ref("Gone")))
    assert subtypes(await body_of(ref("Pet"), components)).keys() == {"Cat", "Lion"}
    assert [note.split("`")[1] for note in bench.plan.notes] == ["eel", "Dog"]


@pytest.mark.parametrize("count", [300, 2000])
async def test_many_subtypes_stay_within_the_bound_and_leave_the_parents_fields(body_of, count):
    many = {f"S{n}": child(ref("Pet"), f"f{n}", ref("Pet")) for n in range(count)}
    body = await body_of(ref("Pet"), pets(**many))
    assert len(encode(body)) < FIXED.schema_bytes * 1.1
    assert list(body["properties"]) == ["kind", "name"]
    assert (body.get("description") == SUBTYPES_CUT) == (count == 2000)
