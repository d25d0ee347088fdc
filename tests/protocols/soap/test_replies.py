"""What comes back, from servers that keep to the rules and from those that do not."""

import base64
import threading

import pytest

from crank.importing.documents import SourceDocuments
from crank.protocols.common.errors import TooLarge, UpstreamError, UpstreamMalformed
from crank.protocols.soap import adapter
from fixtures.soap import SOAP_11, SOAP_12, WSDLS, Answer, envelope

FAULT_11 = """<s:Fault><faultcode>s:Client.Stock.Low</faultcode><faultstring> No tea </faultstring>
    <detail><o:OutOfStock><o:sku>TEA-1</o:sku><o:left>0</o:left></o:OutOfStock></detail></s:Fault>"""
FAULT_12 = """<s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>o:Stock</s:Value>
    <s:Subcode><s:Value>o:Low</s:Value></s:Subcode></s:Subcode></s:Code>
    <s:Reason><s:Text xml:lang="de">Kein Tee</s:Text>
    <s:Text xml:lang="en">No tea</s:Text></s:Reason>
    <s:Detail><o:OutOfStock><o:sku>TEA-1</o:sku><o:left>0</o:left></o:OutOfStock></s:Detail>
    </s:Fault>"""
PAGE = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body><br></body></html>"


def sample(content):
    return envelope(f"<o:EchoResponse>{content}</o:EchoResponse>")


@pytest.fixture
def read(connect, server):
    async def read(body, *answer, **request):
        server.answer = Answer(body, *answer)
        async with connect(url=server.url) as client:
            return await client.call("Echo", {}, **request)

    return read


@pytest.fixture
def read_people(connect, server):
    async def read(returned, referred):
        server.answer = Answer(envelope(f"<l:findResponse>{returned}</l:findResponse>{referred}"))
        async with connect("legacy.wsdl", url=server.url) as client:
            return (await client.call("find", {"names": [], "limit": 1}))["people"]

    return read


@pytest.mark.parametrize(
    ("content", "result"),
    [
        ("<t:count>N/A</t:count><t:flag>yes</t:flag>", {"count": "N/A", "flag": "yes"}),
        ("<t:count/><t:day>soon</t:day><t:text/>", {"count": "", "day": "soon", "text": ""}),
        ("<t:count>1_0</t:count><t:ratio>1e999</t:ratio>", {"count": "1_0", "ratio": "1e999"}),
        ("<t:ratio>NaN</t:ratio><t:flag> 1 </t:flag>", {"ratio": "NaN", "flag": True}),
        ("<t:exact> 0.10 </t:exact><t:blob>AA\nEC</t:blob>", {"exact": "0.10", "blob": "AAEC"}),
        ('<t:count unit="kg">7</t:count>', {"count": {"@unit": "kg", "#text": 7}}),
        (
            '<t:count xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="1" why="lost"/>',
            {"count": {"@why": "lost", "#text": None}},
        ),
        ("<count>1</count><count>2</count>", {"count": [1, 2]}),
        ("<t:count><t:a>1</t:a></t:count>", {"count": {"a": "1"}}),
        ("<t:text>a<!-- b --><![CDATA[<c>]]></t:text>", {"text": "a<c>"}),
        (
            '<t:tree x="1"><t:new>2</t:new></t:tree>',
            {"tree": {"branch": [], "@x": "1", "new": "2"}},
        ),
    ],
)
async def test_nothing_in_a_reply_is_lost_or_turned_to_null(read, content, result):
    assert await read(sample(content)) == result


@pytest.mark.parametrize("status", [200, 400, 500, 503])
@pytest.mark.parametrize("port", ["Soap11", "Soap12"])
@pytest.mark.parametrize(
    ("body", "version", "code"),
    [(FAULT_11, SOAP_11, "Client"), (FAULT_12, SOAP_12, "Sender")],
    ids=["1.1", "1.2"],
)
async def test_either_fault_on_either_binding(read, body, version, code, port, status):
    with pytest.raises(UpstreamError) as caught:
        await read(envelope(body, version=version), status, port=port)
    assert (caught.value.code, caught.value.retryable) == ("upstream_error", status == 503)
    assert "No tea" not in caught.value.message
    assert caught.value.details["fault"] == {
        "code": code,
        "subcodes": ["Stock", "Low"],
        "reason": "No tea",
        "detail": {"OutOfStock": {"sku": ["TEA-1"], "left": 0}},
    }


async def test_an_empty_fault_has_the_same_shape(read):
    with pytest.raises(UpstreamError) as caught:
        await read(envelope("<s:Fault/>"), 500)
    empty = {"code": "", "subcodes": [], "reason": "", "detail": None}
    assert caught.value.details["fault"] == empty


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        (PAGE, 200, "upstream_malformed", "an HTML page"),
        (PAGE, 502, "upstream_error", "an HTML page"),
        ("", 200, "upstream_malformed", "it is empty"),
        ("", 401, "upstream_error", "`auth`"),
        ("<a/>", 200, "upstream_malformed", "not a SOAP envelope"),
        (sample("")[:-9], 200, "upstream_malformed", "not well-formed"),
        (sample("&undefined;"), 200, "upstream_malformed", "not well-formed"),
        (sample(""), 500, "upstream_error", "answered 500"),
    ],
    ids=range(8),
)
async def test_what_is_not_soap_says_what_it_is(read, body, status, code, words):
    with pytest.raises(UpstreamError, match=words) as caught:
        await read(body, status)
    assert (caught.value.code, caught.value.details["status"]) == (code, status)
    assert "<o:" not in str(caught.value.details)  # raw XML would get past redaction


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_dtds_and_entities_are_refused_unread(read, server, tmp_path, encoding):
    (tmp_path / "private").write_text("private")
    for dtd in [
        '[<!ENTITY e "x">]',
        f'[<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]',
        f'SYSTEM "{server.url}/dtd"',
    ]:
        text = f"<!--{' ' * 3000}--><!DOCTYPE s:Envelope {dtd}>{sample('<t:text>&e;</t:text>')}"
        with pytest.raises(UpstreamMalformed, match="refuses DTDs"):
            await read(text.encode(encoding))
    assert {request.method for request in server.requests} == {"POST"}


@pytest.mark.parametrize(
    ("prolog", "encoding", "content_type"),
    [
        ("", "utf-8-sig", "text/xml"),
        ("", "utf-16", "text/xml; charset=utf-16"),
        ("", "latin-1", "text/xml; charset=ISO-8859-1"),
        ('\r\n<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1", "text/html; charset=utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "utf-8", "text/xml; charset=utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1", "text/xml; charset=UTF-8"),
        ('<?xml version="1.0" encoding="UTF-8"?>', "utf-8", "text/xml; charset=ISO-8859-1"),
        ('<?xml version="1.0" encoding="UTF-8"?>', "latin-1", "text/xml; charset=ISO-8859-1"),
        ('<?xml version="1.0" encoding="x-cp1252"?>', "cp1252", "text/xml"),
        ('<?xml version="1.0" encoding="utf-16"?>', "utf-8", "text/xml"),
        ("", "mac-roman", "text/xml; charset=x-mac-roman"),
    ],
)
async def test_character_sets(read, prolog, encoding, content_type):
    body = (prolog + sample("<t:text>café</t:text>")).encode(encoding)
    assert await read(body, 200, content_type) == {"text": "café"}


@pytest.mark.parametrize(("tag", "fits", "over"), [("t:loose", 100, 101), ("t:branch", 49, 50)])
async def test_depth_is_bounded_in_the_json(read, tag, fits, over):
    def nested(levels):
        inner = f"<{tag}>" * levels + f"</{tag}>" * levels
        return sample(inner if tag == "t:loose" else f"<t:tree>{inner}</t:tree>")

    assert await read(nested(fits - (tag == "t:branch")))
    for levels in (over, 1500, 50_000):
        with pytest.raises(UpstreamMalformed):
            await read(nested(levels))


async def test_a_big_reply_is_read_in_a_thread(read, monkeypatch):
    threads, real = [], adapter.read_reply

    def spy(*args):
        threads.append(threading.current_thread())
        return real(*args)

    monkeypatch.setattr(adapter, "read_reply", spy)
    blob = "AAAA" * 3_000_000  # past libxml2's usual limit on a text
    assert await read(sample(f"<t:blob>{blob}</t:blob>")) == {"blob": blob}
    [thread] = threads
    assert thread is not threading.current_thread()


async def test_declared_reply_headers_are_returned(connect, server):
    header = "<o:Quota>9</o:Quota><o:Other>x</o:Other>"
    server.answer = Answer(envelope("<o:PlaceOrderResponse/>", header=header))
    order = {"customer": "Ada", "line": [{"sku": "TEA-1", "quantity": 3}]}
    async with connect(url=server.url) as client:
        assert await client.call("PlaceOrder", order) == {"sku": [], "soap_headers": {"Quota": 9}}


async def test_mtom_attachments_become_base64(read):
    include = '<Include xmlns="http://www.w3.org/2004/08/xop/include" href="cid:a%40b"/>'
    root = sample(f"<t:blob>{include}</t:blob>").encode()
    body = b"--X\r\nContent-ID: <a@b>\r\n\r\n\x00\xff\r\n\n\r\n--X\r\nContent-ID: <r>\r\n\r\n"
    kind = 'multipart/related; boundary="X"; start="<r>"; type="application/xop+xml"'
    assert await read(body + root + b"\r\n--X--", 200, kind) == {"blob": "AP8NCgo="}


async def test_references_are_followed_and_a_circle_is_marked(read_people):
    people = await read_people(
        '<findReturn enc:arrayType="l:Person[2]"><a href="#p"/><a xsi:nil="true"/></findReturn>',
        """<multiRef id="p" enc:root="0" xsi:type="l:Person"><name xsi:type="xs:string">Ada</name>
        <age href="#n"/><friends><a href="#p"/></friends></multiRef>
        <multiRef id="n">36</multiRef>""",
    )
    assert people == [{"name": "Ada", "age": 36, "friends": [{"@href": "#p"}]}, None]


async def test_references_cannot_multiply_without_bound(read_people):
    levels = "".join(
        f'<m id="p{n}"><friends><a href="#p{n + 1}"/><a href="#p{n + 1}"/></friends></m>'
        for n in range(40)
    )
    with pytest.raises(TooLarge, match="references"):
        await read_people('<people><a href="#p0"/></people>', f'{levels}<m id="p40"/>')
    with pytest.raises(UpstreamMalformed, match="does not hold"):
        await read_people('<people><a href="#p0"/></people>', "")


async def test_an_arrays_own_attributes_are_kept(read_people):
    people = await read_people('<people total="9"><a><name>Ada</name></a></people>', "")
    assert people == {"@total": "9", "items": [{"name": "Ada"}]}


@pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("sent", "text"),
    [
        ("a&#x1F;b\x0bc", "a\ufffdb\ufffdc"),
        ("&#0;&#60;&#xFFFE;\uffff&#x110000;", "\ufffd<\ufffd\ufffd\ufffd"),
        ("&#55357;&#56832; &#xD83D;", "😀 \ufffd"),
        ("<![CDATA[&#x1F;\x01]]>&amp;#1;", "&#x1F;\ufffd&#1;"),
    ],
)
async def test_characters_that_xml_forbids_are_replaced(read, caplog, sent, text, codec):
    body = sample(f"<t:text>{sent}</t:text>")
    assert await read(body.encode(codec)) == {"text": text}
    assert f"Echo has characters that XML forbids: {text.count(chr(0xFFFD))} " in caplog.text
    with pytest.raises(UpstreamMalformed, match="not well-formed"):
        await read(body[:-9].encode(codec))


@pytest.mark.parametrize("kind", ["message/rfc822", "multipart/mixed; boundary=Y"])
async def test_an_attachment_that_is_a_message_keeps_its_bytes(read, caplog, kind):
    mail = b"Subject:  a\r\n b\nContent-ID: <r>\r\n\r\n--Y\r\n\r\n\xff\r\n--Y--\r\n"
    include = '<Include xmlns="http://www.w3.org/2004/08/xop/include" href="cid:a"/>'
    root = sample(f"<t:blob>{include}</t:blob>")
    head = f"--X\r\n\r\n{root}\r\n--X\r\nContent-ID: <a>\r\nContent-Type: {kind}\r\n\r\n"
    body = head.encode() + mail + b"\r\n--X\r\n\r\nspare\r\n--X--"
    outer = "multipart/related; boundary=X"
    assert await read(body, 200, outer) == {"blob": base64.b64encode(mail).decode()}
    assert "1 left out" in caplog.text
    with pytest.raises(UpstreamMalformed, match="broken multipart"):
        await read(body[:-7], 200, outer)


async def test_a_fetched_wsdl_may_be_labelled_only_by_its_header(connect, server):
    text = (WSDLS / "legacy.wsdl").read_text().partition("?>")[2] + "<!-- ไทย -->"
    server.answer = Answer(text.encode("cp874"), 200, "text/xml; charset=windows-874")
    async with connect(server.url, url=server.url) as fetched, connect("legacy.wsdl") as local:
        assert fetched.describe("find") == local.describe("find")
    assert await SourceDocuments(server.url).read(server.url) == text.encode()
