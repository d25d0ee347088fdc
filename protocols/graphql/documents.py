"""Parsing and checking the query of an operation."""

from functools import lru_cache

from attrs import frozen
from graphql import (
    ArgumentNode,
    ASTValidationRule,
    DocumentNode,
    FieldNode,
    GraphQLError,
    GraphQLSchema,
    KnownFragmentNamesRule,
    NoFragmentCyclesRule,
    NoUndefinedVariablesRule,
    NoUnusedVariablesRule,
    OperationDefinitionNode,
    OperationType,
    UniqueVariableNamesRule,
    ValidationRule,
    VariableDefinitionNode,
    VariableNode,
    get_operation_ast,
    parse,
    specified_rules,
    validate,
)

from crank.protocols.common.errors import ConfigError
from crank.protocols.graphql.schema import explain

_RULES_WITHOUT_SCHEMA = (
    KnownFragmentNamesRule,
    NoFragmentCyclesRule,
    NoUndefinedVariablesRule,
    NoUnusedVariablesRule,
    UniqueVariableNamesRule,
)
# A word in rules' names, and what a query has if there is anything for those rules to check.
_TOPICS = {"Directive": ("@",), "Fragment": ("...", "fragment"), "Introspection": ("__",)}
_NO_SCHEMA = GraphQLSchema(assume_valid=True)


@frozen
class Query:
    """A document, and the operation in it that is run."""

    text: str
    document: DocumentNode
    operation: OperationDefinitionNode

    @property
    def kind(self) -> OperationType:
        """Query, mutation or subscription."""
        return self.operation.operation

    @property
    def variables(self) -> dict[str, VariableDefinitionNode]:
        """The operation's variables, by name."""
        definitions = self.operation.variable_definitions or ()
        return {each.variable.name.value: each for each in definitions}

    def summary(self, schema: GraphQLSchema | None) -> str:
        """Return what the schema says of the operation's root field, if it has just one."""
        root = schema.get_root_type(self.kind) if schema else None
        match self.operation.selection_set.selections:
            case [FieldNode(name=name)] if root and name.value in root.fields:
                return str(root.fields[name.value].description or "")
        return ""

    def check(self, schema: GraphQLSchema | None) -> dict[str, str]:
        """Raise `ConfigError` for what a server would refuse, as far as that can be known.

        Returns what the schema says of the argument that each variable is passed as.
        """
        notes: dict[str, str] = {}

        class Uses(ValidationRule):
            def enter_argument(self, node: ArgumentNode, *_: object) -> None:
                argument = self.context.get_argument()
                if isinstance(node.value, VariableNode) and argument and argument.description:
                    notes.setdefault(node.value.name.value, argument.description)

        if schema is None:
            errors = validate(_NO_SCHEMA, self.document, _RULES_WITHOUT_SCHEMA)
        elif schema.get_root_type(self.kind) is None:
            raise ConfigError(f"the schema has no {self.kind.value} type", path=("query",))
        else:
            errors = validate(schema, self.document, [*_rules_for(self.text), Uses])
        if errors:
            raise ConfigError("; ".join(map(explain, errors[:5])), path=("query",))
        return notes


def _rules_for(text: str) -> list[type[ASTValidationRule]]:
    """Setting a rule up costs as much as applying it, so leave out those with nothing to check."""
    absent = [topic for topic, marks in _TOPICS.items() if not any(it in text for it in marks)]
    return [rule for rule in specified_rules if not any(it in rule.__name__ for it in absent)]


def parse_query(text: str, operation_name: str | None) -> Query:
    """Raises `ConfigError`."""
    if "${" in text:
        raise ConfigError(
            "a query is not a template, so that an argument can never change it",
            path=("query",),
            fix="use variables: `query ($id: ID!) { order(id: $id) { total } }`",
        )
    try:
        document = parse(text)
    except GraphQLError as error:
        raise ConfigError(explain(error), path=("query",)) from None
    operation = get_operation_ast(document, operation_name)
    if operation is not None:
        return Query(text, document, operation)
    operations = [
        node for node in document.definitions if isinstance(node, OperationDefinitionNode)
    ]
    if not operations:
        raise ConfigError("it has no query, mutation or subscription", path=("query",))
    names = ", ".join(node.name.value for node in operations if node.name)
    raise ConfigError(
        f"the query has no operation named {operation_name}"
        if operation_name
        else "the query has several operations",
        path=("operation_name",) if operation_name else ("query",),
        fix=f"set `operation_name` to one of: {names}" if names else "name the operation",
    )


@lru_cache(maxsize=4096)
def variable_names(text: str, operation_name: str | None) -> tuple[str, ...]:
    """Return all that a call needs to know of a query, without keeping its tree."""
    return tuple(parse_query(text, operation_name).variables)
