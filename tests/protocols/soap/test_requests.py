"""What is sent, and what is refused before anything is."""

import json

import jsonschema
import pytest
from lxml import etree

from crank.protocols.common.errors import ConfigError, InvalidArguments
from crank.protocols.common.jsontext import decode
from crank.protocols.common.schemas import portable
from crank.protocols.common.upstream import BearerAuth
from crank.protocols.soap.config import UsernameToken
from crank.protocols.soap.model import secured
from fixtures.soap import PASSWORD, WSDLS, Answer, envelope

ORDER = {"customer": "Ada", "line": [{"sku": "TEA-1", "quantity": 3}]}
PLACED = Answer(envelope("<o:PlaceOrderResponse><o:id>1</o:id></o:PlaceOrderResponse>"))
SAMPLE = {
    "text": " <a> & ]]> \r\n é 😀 ",
    "count": -7,
    "huge": 10**30,
    "flag": False,
    "ratio": 0.25,
    "exact": "12345678901234567890.100",
    "day": "2026-02-28",
    "moment": "2026-02-28T10:00:00.123456789+05:30",
    "blob": "AAEC",
    "kind": "{urn:elsewhere}thing",
    "numbers": [1, 2],
    "page": "express",
    "price": {"currency": "EUR", "value": "1.50"},
    "payment": {"_type": "Card", "amount": {"currency": "EUR", "value": "2"}, "last4": 42},
    "tree": {"branch": [{"branch": []}]},
    "contact": {"street": "High St", "city": "Ely"},
    "pairs": {"items": [{"key": "a"}, {"key": "b", "value": 2}, {"key": "c"}]},
    "home": {"dog": "Rex", "@cat": False},
    "record": {"format": "v1", "note": None},
    "loose": {"@id": "7", "#text": "hi", "row": ["a", "b"]},
}


def echo(request):
    return Answer(request.body.replace(b":Echo", b":EchoResponse"))


def sent(server):
    return etree.fromstring(server.requests[-1].body)


async def test_every_rule_round_trips_as_valid_xml(connect, server):
    server.answer = echo
    async with connect(url=server.url) as client:
        schema = client.describe("Echo").input
        assert await client.call("Echo", SAMPLE) == SAMPLE
    jsonschema.validate(SAMPLE, schema)
    assert "_value_" not in json.dumps(schema)
    root = f"""<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:crank:orders">
        <import namespace="urn:crank:types"
            schemaLocation="{(WSDLS / "schemas/types.xsd").as_uri()}"/>
        <element name="Echo" xmlns:t="urn:crank:types" type="t:Sample"/></schema>"""
    etree.XMLSchema(etree.fromstring(root)).assertValid(sent(server).find("{*}Body")[0])


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ({"text": None}, {"text": None}),
        ({}, {}),
        ({"page": 2}, {"page": "2"}),
        ({"exact": 1e-7, "count": 3.0}, {"exact": "0.0000001", "count": 3}),
        (decode(b'{"exact": 12345678901234567.89}'), {"exact": "12345678901234567.89"}),
        (decode(b'{"huge": 12345678901234567.00}'), {"huge": 12345678901234567}),
        ({"text": 1e-8}, {"text": "0.00000001"}),
        ({"record": {}}, {"record": {"format": "v1", "note": None}}),
        ({"loose": 5}, {"loose": 5}),
        ({"any": {"Quota": 3, "{urn:x}a": {"b": 1}}}, {"any": {"Quota": 3, "a": {"b": "1"}}}),
    ],
)
async def test_values_take_their_xml_form(connect, server, given, returned):
    server.answer = echo
    async with connect(url=server.url) as client:
        assert await client.call("Echo", given) == returned


async def test_the_schema_keeps_enumerations_facets_and_documentation(connect):
    async with connect() as client:
        described = client.describe("PlaceOrder")
        assert client.describe("PlaceOrder", body=ORDER).input is None
    schema = portable(described.input)
    fields, line = schema["properties"], schema["properties"]["line"]["items"]["properties"]
    assert described.summary == "Place an order."
    assert schema["required"] == ["customer", "line"]
    assert fields["customer"]["description"] == "Who orders."
    assert fields["speed"]["enum"] == ["standard", "express"]
    assert fields["speed"]["description"] == "How fast it ships, à la carte. express: Overnight."
    assert line["quantity"] == {"type": "integer", "minimum": 1, "maximum": 99}
    assert line["sku"]["pattern"] == "^([A-Z]{3}-[0-9])$"


async def test_a_bad_value_is_named_and_nothing_is_sent(connect, server):
    samples = [
        ({"count": "many"}, "`count` is not a valid xs:int"),
        ({"count": 2**31}, "`count` is not a valid xs:int"),
        ({"count": True}, "`count` is not a valid xs:int"),
        ({"count": 1.5}, "`count` is not a valid xs:int"),
        ({"count": None}, "`count` cannot be null"),
        ({"day": "2026-02-30"}, "`day` is not a valid xs:date"),
        ({"page": "last"}, "`page` is not a valid value"),
        ({"blob": "!"}, "`blob` is not a valid xs:base64Binary"),
        ({"text": "a\x00"}, "U+0000, which XML cannot carry"),
        ({"text": ["a"]}, "`text` must be a string"),
        ({"txet": "a"}, "`txet` is not a field here"),
        ({"kind": "{a b}c"}, "`kind` is not an XML name"),
        ({"price": {"value": 1}}, "`price.currency` is required"),
        ({"price": {"value": 1, "currency": "EURO"}}, "rule length: 3"),
        ({"contact": {}}, "`contact` needs one of: email, street + city"),
        ({"contact": {"email": "a", "city": "b"}}, "takes only one of"),
        ({"contact": {"city": "b"}}, "`contact.street` is required"),
        ({"payment": {}}, "`payment._type` must be one of: Card, Cash"),
        ({"record": {"format": "v2"}}, "must be `v1`"),
        ({"loose": {"a><b": 1}}, "is not an XML name"),
        ({"loose": {"a": "\x0b"}}, "U+000B"),
    ]
    orders = [
        ({"speed": "warp"}, "rule enumeration: standard, express"),
        ({"line": []}, "`line` needs at least 1"),
        ({"line": [{"sku": "tea", "quantity": 1}]}, "`line[0].sku` breaks the rule pattern"),
        ({"line": [{"sku": "TEA-1", "quantity": 100}]}, "rule maxInclusive: 99"),
    ]
    cases = [("Echo", *case) for case in samples]
    cases += [("PlaceOrder", ORDER | change, words) for change, words in orders]
    async with connect(url=server.url) as client:
        for operation, args, words in cases:
            with pytest.raises(InvalidArguments) as caught:
                await client.call(operation, args)
            assert words in caught.value.message
    assert server.requests == []


async def test_arguments_are_bounded_in_depth(connect, server):
    tree = {}
    for _ in range(300):
        tree = {"branch": tree}
    with pytest.raises(InvalidArguments, match="nested too deeply"):
        async with connect(url=server.url) as client:
            await client.call("Echo", {"tree": tree})


async def test_each_version_names_its_action_and_own_headers_survive(connect, server):
    server.answer = PLACED
    async with connect(url=server.url, headers={"X-Team": "a"}) as client:
        await client.call("PlaceOrder", ORDER)
        await client.call("PlaceOrder", ORDER, port="Soap12")
        await client.call("PlaceOrder", ORDER, headers={"SOAPAction": "${args.customer}"})
    default, newer, own = (request.headers for request in server.requests)
    assert default["content-type"] == "text/xml; charset=utf-8"
    assert (default["soapaction"], default["x-team"]) == ('"urn:crank:PlaceOrder"', "a")
    assert newer["content-type"].endswith('soap+xml; charset=utf-8; action="urn:crank:PlaceOrder"')
    assert "soapaction" not in newer
    assert own["soapaction"] == "Ada"


async def test_encoded_messages_state_their_types(connect, server):
    server.answer = Answer(envelope("<l:findResponse/>"))
    async with connect("legacy.wsdl", url=server.url) as client:
        await client.call("find", {"names": ["Ada"], "limit": 1})
    call = sent(server).find("{*}Body/{urn:crank:legacy}find")
    assert [text for node in call.iter() for text in node.values()] == [
        "http://schemas.xmlsoap.org/soap/encoding/",
        f"{call.prefix}:Names",
        "xsd:string[1]",
        "xsd:string",
        "xsd:int",
    ]


async def test_upstream_headers_go_where_they_are_declared(connect, server):
    server.answer = Answer(status=202)
    headers = {"Session": {"tenant": 1, "token": "t"}, "{urn:x}Trace": {"@level": 2}}
    async with connect(url=server.url, soap_headers=headers) as client:
        await client.call("PlaceOrder", ORDER)
        assert [node.tag for node in sent(server)[0]] == [
            "{urn:crank:orders}Session",
            "{urn:x}Trace",
        ]
        assert await client.call("Notify", {}, body={"Notify": "hello"}) is None
    assert [node.tag for node in sent(server)[0]] == ["{urn:x}Trace"]
    assert sent(server).findtext("{*}Body/{urn:crank:orders}Notify") == "hello"


async def test_a_bad_upstream_header_is_the_operators_fault(connect, server):
    headers = {"Session": {"tenant": "hunter2", "token": "t"}}
    with pytest.raises(ConfigError, match=r"tenant` is not a valid xs:int$"):
        async with connect(url=server.url, soap_headers=headers) as client:
            await client.call("PlaceOrder", ORDER)


async def test_a_preview_shows_no_credential(connect, server):
    async with connect(
        url=server.url,
        auth=BearerAuth(token="bearer-secret"),
        ws_security=UsernameToken(username="ada", password=PASSWORD),
        soap_headers={"Session": {"tenant": 1, "token": "session-secret"}},
        environ={"API_KEY": "a&b-secret"},
    ) as client:
        preview = client.preview("PlaceOrder", {}, body=ORDER | {"customer": "${env.API_KEY}"})
    assert "TEA-1" in preview["body"]
    assert preview["body"].count("[redacted]") == 3
    assert "cret" not in json.dumps(preview)
    assert server.requests == []


async def test_addressing_is_sent_where_the_binding_asks(connect, server, edit, tmp_path):
    marker = '<UsingAddressing xmlns="http://www.w3.org/2006/05/addressing/wsdl"/>'
    edit("<soap12:binding ", f"{marker}<soap12:binding ")
    server.answer = PLACED
    async with connect(root=tmp_path, url=server.url) as client:
        await client.call("PlaceOrder", ORDER, port="Soap12")
        assert sent(server).findtext("{*}Header/{*}Action") == "urn:crank:PlaceOrder"
        await client.call("PlaceOrder", ORDER)
        assert sent(server).find("{*}Header") is None


def test_an_address_on_a_secure_wsdls_host_is_secure():
    wsdl = "https://example.com/a?wsdl"
    assert secured("http://example.com/a", wsdl) == "https://example.com/a"
    assert secured("http://example.com:8080/a", wsdl) == "http://example.com:8080/a"
