"""Reading a WSDL's definitions with zeep. Every use of zeep's internals is here.

zeep resolves messages, port types and services. Its loader, schema compiler and bindings are left
out: the first opens any file or URL, and the others drop facets, `use` and `parts`.
"""

from types import SimpleNamespace
from typing import Any

from attrs import frozen
from lxml import etree
from zeep.settings import Settings
from zeep.utils import qname_attr
from zeep.wsdl import definitions, wsdl

from crank.protocols.soap.bundle import DEFINITIONS, Bundle
from crank.protocols.soap.xmltext import Node, local_name

MISSING_MESSAGE = definitions.AbstractMessage(None)  # type: ignore[no-untyped-call]


@frozen
class Binding:
    """A binding's element, with the abstract side that zeep resolved for it."""

    node: Node
    port_type: str
    # zeep's `AbstractOperation`s. A part's `element` and `type` are qualified names.
    operations: dict[str, Any]


@frozen
class Endpoint:
    """A service's port, or a binding that no service exposes."""

    service: str
    name: str
    address: str | None
    binding: Binding


@frozen
class Definitions:
    """What zeep found in a WSDL and its imports."""

    endpoints: list[Endpoint]
    messages: dict[str, Any]  # zeep's `AbstractMessage`s, by qualified name


class _Names:
    """Takes the place of zeep's schema, so that parts keep the names that they refer to."""

    def add_documents(self, *_: object) -> None:
        pass

    def get_element(self, name: etree.QName) -> Any:
        return name.text

    get_type = get_element


class _Binding(definitions.Binding):
    node: Node

    @classmethod
    def match(cls, node: Node) -> bool:
        return True

    @classmethod
    def parse(cls, definitions: Any, xmlelement: Node) -> "_Binding":
        names = [
            qname_attr(xmlelement, key, definitions.target_namespace) for key in ("name", "type")
        ]
        binding = cls(definitions.wsdl, *names)
        binding.node = xmlelement
        return binding

    def process_service_port(self, xmlelement: Node, force_https: bool) -> dict[str, Any]:
        address = xmlelement.find("{*}address")
        return {"address": None if address is None else address.get("location", "").strip()}


class _Definition(wsdl.Definition):
    """Sees every document of the bundle, whatever it imports itself, as most toolkits have it."""

    def parse_imports(self, doc: Node) -> None:
        pass

    def get(self, name: str, key: str, _processed: object = None) -> Any:
        tables = [getattr(definition, name) for definition in (self, *self.wsdl.definitions)]
        for table in tables:
            if key in table:
                return table[key]
        # Published WSDLs get the namespace of such a reference wrong, and toolkits forgive it.
        for table in tables:
            for known, found in table.items():
                if local_name(known) == local_name(key):
                    return found
        # What is missing must cost only the operations that need it.
        if name == "messages":
            return MISSING_MESSAGE
        if name == "port_types":
            return definitions.PortType(etree.QName(key), {})
        raise IndexError(key)  # zeep then leaves out the port


class _Document:
    """What zeep's definitions ask of their owner. Nothing here can load a document."""

    types = _Names()
    settings = Settings(force_https=False)
    transport = SimpleNamespace(binding_classes=(_Binding,))

    def __init__(self, roots: list[Node]) -> None:
        self.definitions: list[Any] = []
        for root in roots:
            _Definition(self, root, None)  # type: ignore[no-untyped-call]
        # Port types look their messages up at once, so they are read when all messages are.
        for definition, root in zip(self.definitions, roots, strict=True):
            definition.port_types = definition.parse_ports(root)
        for definition in self.definitions:
            definition.resolve_imports()

    def _add_definition(self, definition: _Definition) -> None:
        self.definitions.append(definition)


def read_definitions(bundle: Bundle) -> Definitions:
    """Resolve the bundle's WSDL documents against each other."""
    parts = [each.root for each in bundle.documents.values() if each.root.tag == DEFINITIONS]
    loaded = _Document(parts).definitions
    bindings = {name: each for one in loaded for name, each in one.bindings.items()}
    endpoints = [
        Endpoint(
            service.name, port.name, port.binding_options["address"] or None, _frozen(port.binding)
        )
        for definition in loaded
        for service in definition.services.values()
        for port in service.ports.values()
    ]
    exposed = {endpoint.binding.node for endpoint in endpoints}
    endpoints += (
        Endpoint("", binding.name.localname, None, _frozen(binding))
        for binding in bindings.values()
        if binding.node not in exposed
    )
    messages = {name: each for one in loaded for name, each in one.messages.items()}
    return Definitions(endpoints, messages)


def _frozen(binding: Any) -> Binding:
    return Binding(binding.node, binding.port_type.name.text, binding.port_type.operations)
