"""The JSON Schema of a tool's arguments, from the variables of its query."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

from graphql import (
    ConstValueNode,
    FloatValueNode,
    GraphQLEnumType,
    GraphQLInputObjectType,
    GraphQLSchema,
    ListTypeNode,
    ListValueNode,
    NamedTypeNode,
    NonNullTypeNode,
    ObjectValueNode,
    TypeNode,
    ValueNode,
    VariableDefinitionNode,
    is_required_input_field,
    parse_type,
    value_from_ast_untyped,
)
from graphql.utilities import get_default_value_ast

from crank.protocols.common.errors import ConfigError
from crank.protocols.common.jsontext import Json, JsonObject, to_text
from crank.protocols.common.numbers import read_float
from crank.protocols.common.schemas.inlining import SharedDefinitions
from crank.protocols.common.schemas.keywords import closed_object
from crank.protocols.common.templates import sole_placeholder
from crank.protocols.graphql.documents import Query

_SCALARS: dict[str, JsonObject] = {
    "Int": {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1},
    "Float": {"type": "number"},
    "String": {"type": "string"},
    "Boolean": {"type": "boolean"},
    "ID": {"type": ["string", "integer"]},
}
# The input objects of each schema, as far as they have been needed. In a generated API, every
# operation can reach hundreds of them. Results share these, so treat one as read-only.
_DEFINED: WeakKeyDictionary[GraphQLSchema, SharedDefinitions] = WeakKeyDictionary()
_parse_type = lru_cache(maxsize=4096)(parse_type)


def input_schema(
    query: Query, variables: Mapping[str, Json] | None, schema: GraphQLSchema | None
) -> JsonObject:
    """Check a query, and describe the arguments that become its variables. Raises `ConfigError`.

    `variables` is the request's own template.
    """
    definitions = query.variables
    notes = query.check(schema)
    types = _Types(schema)
    properties: JsonObject = {}
    required: dict[str, None] = {}
    for variable, name in _arguments(definitions, variables).items():
        definition = definitions[variable]
        note = definition.description.value if definition.description else notes.get(variable)
        properties[name] = _annotated(types.of(definition.type), note)
        if definition.default_value is not None:
            properties[name]["default"] = _literal(definition.default_value)
        if _is_required(definition):
            required[name] = None
    result = closed_object(properties, list(required))
    return result | {"$defs": defined} if (defined := types.definitions()) else result


def _arguments(
    definitions: Mapping[str, VariableDefinitionNode], variables: Mapping[str, Json] | None
) -> dict[str, str]:
    """Map each variable that is one whole argument to that argument's name."""
    if variables is None:
        return {name: name for name in definitions}
    for name, definition in definitions.items():
        if name not in variables and _is_required(definition):
            raise ConfigError(
                f"the query needs the variable ${name}",
                path=("variables",),
                fix=f'add `{name}: "${{args.{name}}}"`',
            )
    arguments = {}
    for name, template in variables.items():
        if name not in definitions:
            raise ConfigError(f"the query has no variable ${name}", path=("variables", name))
        sole = sole_placeholder(template) if isinstance(template, str) else None
        if sole is not None and sole.source == "args" and len(sole.path) == 1:
            arguments[name] = str(sole.path[0])
    return arguments


def _is_required(definition: VariableDefinitionNode) -> bool:
    return isinstance(definition.type, NonNullTypeNode) and definition.default_value is None


def _literal(node: ValueNode) -> Json:
    """Return a default's value. graphql-core alone would round its fractions."""
    if isinstance(node, ListValueNode):
        return [_literal(each) for each in node.values]
    if isinstance(node, ObjectValueNode):
        return {field.name.value: _literal(field.value) for field in node.fields}
    if isinstance(node, FloatValueNode):
        with suppress(ValueError):
            return read_float(node.value)
    return value_from_ast_untyped(node)


class _Types:
    """Turns input types into schemas. Input objects go to `$defs`, as they may be recursive."""

    def __init__(self, schema: GraphQLSchema | None) -> None:
        self._schema = schema
        self._known = schema.type_map if schema else {}
        self._named: list[str] = []  # input objects that have been referred to

    def of(self, node: TypeNode) -> JsonObject:
        if isinstance(node, NonNullTypeNode):
            return self._non_null(node.type)
        return _nullable(self._non_null(node))

    def definitions(self) -> JsonObject:
        if self._schema is None or not self._named:
            return {}
        defined, new = _DEFINED.setdefault(self._schema, SharedDefinitions()), {}
        while self._named:
            if (name := self._named.pop()) not in defined and name not in new:
                kind = self._known[name]
                assert isinstance(kind, GraphQLInputObjectType)
                new[name] = self._input_object(kind)
        defined.update(new)
        return defined

    def _non_null(self, node: TypeNode) -> JsonObject:
        if isinstance(node, ListTypeNode):
            return {"type": "array", "items": self.of(node.type)}
        assert isinstance(node, NamedTypeNode)
        name = node.name.value
        if name in _SCALARS:
            return dict(_SCALARS[name])
        kind = self._known.get(name)
        if isinstance(kind, GraphQLEnumType):
            return _enum(kind)
        if isinstance(kind, GraphQLInputObjectType):
            self._named.append(name)
            return {"$ref": f"#/$defs/{name}"}
        # Only the server knows what a custom scalar takes.
        return _annotated(
            {"description": f"GraphQL type {name}."}, kind.description if kind else None
        )

    def _input_object(self, kind: GraphQLInputObjectType) -> JsonObject:
        properties = {
            name: _annotated(
                self.of(_parse_type(str(field.type))),
                field.description,
                get_default_value_ast(field),
            )
            for name, field in kind.fields.items()
        }
        required = [name for name, field in kind.fields.items() if is_required_input_field(field)]
        result = closed_object(properties, required)
        if kind.is_one_of:
            result |= {"minProperties": 1, "maxProperties": 1}
        return _annotated(result, kind.description)


def _enum(kind: GraphQLEnumType) -> JsonObject:
    lines = [
        f"{name}: {each.description}" for name, each in kind.values.items() if each.description
    ]
    result = _annotated({"type": "string", "enum": list(kind.values)}, "\n".join(lines))
    return _annotated(result, kind.description)


def _nullable(schema: JsonObject) -> JsonObject:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if "enum" in schema:
        schema["enum"].append(None)
    if kinds := schema.get("type"):
        schema["type"] = [*kinds, "null"] if isinstance(kinds, list) else [kinds, "null"]
    return schema


def _annotated(
    schema: JsonObject, description: str | None, default: ConstValueNode | None = None
) -> JsonObject:
    """Put a description ahead of the schema's own. A default is the server's to apply."""
    parts = [description, schema.get("description")]
    if default is not None:
        parts.append(f"Default: {to_text(_literal(default))}.")
    text = "\n".join(part.strip() for part in parts if part)
    return schema | {"description": text} if text else schema
