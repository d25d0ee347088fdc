"""What a description becomes in the workspace's file."""

import json
import re

import pytest

from crank.protocols.common.importing import BadDescription
from crank.protocols.common.registry import Protocols
from crank.workspace.loading import load_workspace
from fixtures.rest_http import HttpServer, serve
from tests.imports import NOWHERE, json_body, openapi, run_import
from tests.protocols.rest.openapi.sending import TEXT, ref

PING = {"/ping": {"get": {"operationId": "ping"}}}


async def only(bench, operation, method="post", **rest):
    plan = await bench.run(openapi({"/a": {method: operation}}, **rest))
    assert plan.skipped == []
    (settings,) = bench.operations.values()
    return settings


def offers(*media_types, schema=TEXT):
    return {"200": {"content": {each: {"schema": schema} for each in media_types}}}


@pytest.mark.parametrize(
    ("responses", "mode", "accept"),
    [
        (offers("application/json"), None, None),
        (offers("text/event-stream"), "window", "text/event-stream"),
        (offers("application/x-ndjson"), "window", "application/x-ndjson"),
        (offers("text/event-stream", "application/json"), None, "application/json"),
        (offers("application/json", "text/event-stream", schema={}), "window", "text/event-stream"),
        ({"200": {"description": "OK.(streaming responses)"}}, "window", "application/json"),
        ({"202": {"headers": {"location": {}}}}, "async_job", None),
        ({"202": {"headers": {"Operation-Location": {}}}}, "async_job", None),
        ({"202": {"description": "Queued."}}, None, None),
        ({"201": {"headers": {"Location": {}}}}, None, None),
        ({"200": {"$ref": "#/gone"}}, None, None),
    ],
)
async def test_the_responses_choose_the_mode(bench, responses, mode, accept):
    settings = await only(bench, {"responses": responses})
    assert settings.get("execution", {}).get("mode") == mode
    assert settings["request"].get("headers", {}).get("Accept") == accept


async def test_in_swagger_produces_does(bench):
    operation = {"produces": ["text/event-stream"], "responses": {"200": {}}}
    assert (await only(bench, operation, swagger="2.0"))["execution"] == {"mode": "window"}


async def test_hints_and_names_follow_the_method_in_any_case(bench):
    await bench.run(openapi({"/pets/{petId}": {"GET": {}, "post": {}, "Delete": {}}}))
    keys = ("read_only", "destructive", "idempotent")
    assert {name: tuple(map(each.get, keys)) for name, each in bench.operations.items()} == {
        "get_pets_by_pet_id": (True, None, True),
        "post_pets_by_pet_id": (False, None, None),
        "delete_pets_by_pet_id": (False, True, True),
    }


async def test_descriptions_are_kept_as_they_are(bench):
    operation = {"summary": "Add", "description": "Costs ${price}.\n", "deprecated": True}
    settings = await only(bench, operation)
    assert settings["title"] == "Add"
    assert settings["description"] == "Deprecated.\n\nAdd\n\nCosts ${price}."


@pytest.mark.parametrize(
    ("written", "published"),
    [
        ({"default": 5, "description": "Size"}, {"description": "Size. Default: `5`."}),
        ({"enum": [{"$ref": "data"}]}, {"enum": [{"$ref": "data"}]}),
        ({"type": "integer", "format": "int64"}, {"type": "integer"}),
        ({"type": "integer", "enum": ["1"]}, {"type": "integer", "enum": [1]}),
        ({"type": "string", "enum": [1, True]}, {"type": "string", "enum": ["1", "true"]}),
        ({"type": "array", "enum": ["a"]}, {"type": "array", "items": {"enum": ["a"]}}),
        ({"pattern": "/^a$/", "x-wire-name": "other"}, {"pattern": "^a$"}),
        ({"allOf": [ref("Text")], "nullable": True}, {"type": ["string", "null"]}),
        ({**ref("Text"), "description": "Own"}, {**TEXT, "description": "Own"}),
        ({"$ref": "#/components/schemas/Alias/properties/a~1b%20c"}, TEXT),
        (
            {"properties": {"$ref": {**TEXT, "required": True}}},
            {
                "type": "object",
                "properties": {"ref": {**TEXT, "x-wire-name": "$ref"}},
                "required": ["ref"],
            },
        ),
        (
            {"allOf": [ref("Stored"), {"required": ["id", "a"]}]},
            {"type": "object", "properties": {"a": TEXT}, "required": ["a"]},
        ),
    ],
)
async def test_schemas_are_mended(bench, written, published):
    schemas = {
        "Text": TEXT,
        "Id": {**TEXT, "readOnly": True},
        "Stored": {"properties": {"id": ref("Id"), "a": TEXT}},
        "Odd": {"properties": {"a/b c": TEXT}},
        "Alias": ref("Odd"),
    }
    operation = {"requestBody": json_body({"properties": {"field": written}})}
    settings = await only(bench, operation, components={"schemas": schemas})
    assert settings["input"]["properties"]["field"] == published


@pytest.mark.parametrize(
    ("root", "url"),
    [
        ({"servers": [{"url": "https://example.com/v1/"}]}, "https://example.com/v1"),
        ({"servers": [{"url": "example.com/v1"}]}, "https://example.com/v1"),
        ({"servers": [{"url": "https://me:secret@example.com"}]}, "https://example.com"),
        ({"servers": [{"url": "/v1"}]}, "http://localhost/v1"),
        ({"servers": [{"url": "https://{tenant}.example.com/v1"}]}, "http://localhost/v1"),
        (
            {"servers": [{"url": "https://example.com/${env.HOME}"}]},
            "https://example.com/$${env.HOME}",
        ),
        ({}, "http://localhost"),
        (
            {
                "servers": [
                    {
                        "url": "https://{region}.example.com:{port}",
                        "variables": {"region": {"enum": ["eu"]}, "port": {"default": 8443}},
                    }
                ]
            },
            "https://eu.example.com:8443",
        ),
        ({"swagger": 2.0, "host": "example.com", "basePath": "/v1"}, "https://example.com/v1"),
        ({"swagger": "2.0", "host": "example.com", "schemes": ["http"]}, "http://example.com"),
    ],
)
async def test_the_address_comes_from_the_description(bench, root, url):
    plan = await bench.run(openapi(PING, **root), url=None)
    assert bench.written["upstreams"] == {"api": {"protocol": "rest", "url": url}}
    assert any("--url" in note for note in plan.notes) == ("localhost" in url)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (None, ["https://example.com/v1", "https://example.com", "https://files.example.com/v2"]),
        (f"{NOWHERE}/x/v1", [f"{NOWHERE}/x/v1", f"{NOWHERE}/x", f"{NOWHERE}/x/v1"]),
    ],
)
async def test_other_servers_become_upstreams_but_never_escape_an_override(bench, url, expected):
    paths = PING | {
        "/health": {"servers": [{"url": "/"}], "get": {}},
        "/upload": {"post": {"servers": [{"url": "https://files.example.com/v2"}]}},
    }
    await bench.run(openapi(paths, servers=[{"url": "https://example.com/v1"}]), url=url)
    upstreams = bench.written["upstreams"]
    assert [upstreams[each["upstream"]]["url"] for each in bench.operations.values()] == expected


KEY = {"type": "apiKey", "in": "header", "name": "X-Key"}
BEARER = {"type": "bearer", "token": "${env.API_TOKEN}"}
SIGV4 = KEY | {"name": "Authorization", "x-amazon-apigateway-authtype": "awsSigv4"}
URLS = {"authorizationUrl": "https://id.example.com/in", "tokenUrl": "/token"}
CODE = {
    "grant": "authorization_code",
    "authorize_url": "https://id.example.com/in",
    "token_url": f"{NOWHERE}/token",
    "scopes": ["read"],
}


@pytest.mark.parametrize(
    ("schemes", "expected"),
    [
        ([{"type": "http", "scheme": "Bearer"}], {"auth": BEARER}),
        ([{"type": "oauth2", "flows": {"implicit": {}}}], {"auth": BEARER}),
        (
            [KEY, {"type": "openIdConnect"}],
            {
                "auth": {"grant": "authorization_code", "scopes": ["openid", "read"]},
                "headers": {"X-Key": "${env.API_X_KEY}"},
            },
        ),
        ([{"type": "http", "scheme": "Digest"}], {"auth": {"type": "digest"}}),
        (
            [KEY, SIGV4],
            {
                "auth": {"type": "aws_sigv4", "region": "${env.API_REGION}"},
                "headers": {"X-Key": "${env.API_X_KEY}"},
            },
        ),
        ([{"type": "oauth2", "flows": {"authorizationCode": URLS}}], {"auth": CODE}),
        ([{"type": "oauth2", "flow": "accessCode", **URLS}], {"auth": CODE}),
        ([{"type": "oauth2", "flows": {"password": URLS}}], {"auth": {"type": "login"}}),
        ([{"type": "oauth2", "flows": {"password": 7, "authorizationCode": []}}], {"auth": BEARER}),
        (
            [{**KEY, "in": "query"}],
            {"auth": {"type": "api_key", "name": "X-Key", "in": "query"}},
        ),
        ([{"type": "basic"}], {"auth": {"type": "basic", "password": "${env.API_PASSWORD}"}}),
        (
            [{"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}}],
            {"auth": {"type": "oauth2", "token_url": f"{NOWHERE}/token", "scopes": ["read"]}},
        ),
    ],
)
async def test_credentials_are_comments_that_work_once_uncommented(bench, schemes, expected):
    named = {f"s{n}": scheme for n, scheme in enumerate(schemes)}
    components = {"securitySchemes": {"unused": {"type": "mutualTLS"}, **named}}
    await bench.run(openapi(PING, components=components, security=[{n: ["read"] for n in named}]))
    assert bench.written["upstreams"]["api"].keys() == {"protocol", "url"}
    bench.file.write_text(re.sub(r"(?m)^    # (?!To )", "    ", bench.file.read_text()))
    assert load_workspace(bench.root, Protocols()).problems == ()
    for key, settings in expected.items():
        assert settings.items() <= bench.written["upstreams"]["api"][key].items()


async def test_the_notes_have_the_settings_of_the_schemes_that_were_not_chosen(bench):
    schemes = {"sso": {"type": "openIdConnect", "openIdConnectUrl": "/sso"}, "iam": SIGV4}
    url = "https://a1.execute-api.eu-west-1.amazonaws.com/prod"  # written, and never called
    root = {"components": {"securitySchemes": schemes}, "servers": [{"url": url}]}
    found, _, other = (await bench.run(openapi(PING, **root), url=None)).notes
    assert found.endswith("are listed at /sso.")
    assert other.startswith(
        'For iam, write: auth: {"type":"aws_sigv4","service":"execute-api","region":"eu-west-1",'
    )


async def test_credentials_and_the_clients_own_headers_are_not_arguments(bench):
    names = ["x-key", "Authorization", "Content-Length", "Host", "X-Trace"]
    operation = {"parameters": [{"name": name, "in": "header"} for name in names]}
    settings = await only(bench, operation, components={"securitySchemes": {"key": KEY}})
    assert list(settings["input"]["properties"]) == ["X-Trace"]


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        ({"requestBody": json_body(ref("Gone"))}, "points at nothing"),
        ({"requestBody": json_body({"items": ref("A")})}, "loop"),
        ({"requestBody": json_body(ref("Through"))}, "loop"),
        ({"parameters": [{"$ref": "missing.yaml#/a"}]}, "No such file"),
        ({"parameters": [{"name": "a"}]}, "needs a `name` and a known `in`"),
        ({"parameters": [{"name": "a b", "in": "header"}]}, "headers.a b: "),
        ("text", "not a mapping"),
    ],
)
async def test_one_bad_operation_is_skipped_with_its_reason(bench, operation, reason):
    schemas = {"A": ref("B"), "B": ref("A"), "Through": ref("Through/items")}
    paths = {"/bad": {"post": operation, "put": operation}, **PING}
    plan = await bench.run(openapi(paths, components={"schemas": schemas}))
    assert plan.imported == ["ping"]
    assert [each.name for each in plan.skipped] == ["post_bad", "put_bad"]
    assert all(reason in each.reason for each in plan.skipped)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no `openapi` or `swagger` key"),
        ("<html></html>", "not a page that shows it"),
        ("asyncapi: 3.0.0", "crank import asyncapi"),
        ("swaggerVersion: '1.2'", "Only Swagger 2.0 and OpenAPI 3"),
        ("openapi: 3.0.0\npaths: [", "not JSON or YAML: line"),
        pytest.param(f"openapi: 3.0.0\n{BOMB}", "aliases", id="alias bomb"),
    ],
)
async def test_what_is_no_description_is_refused(bench, text, cause):
    bench.source.write_text(text)
    with pytest.raises(BadDescription, match=cause):
        await run_import(bench.source, bench.root)


async def test_each_file_has_its_own_references_however_it_was_saved(bench, tmp_path):
    files = {
        "api.yml": "openapi: 3.1.0\npaths:\n  /a: {$ref: 'my paths/é.yml'}\n",
        "my paths/é.yml": "post:\n  requestBody: {$ref: '../types.json#/body'}\n",
        "types.json": json.dumps(
            {
                "body": json_body({"properties": {"no": {"$ref": "#text"}}}),
                "other": {"$anchor": "text", **TEXT},
            },
            indent=1,
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    await run_import(tmp_path / "api.yml", bench.root)
    assert bench.operations["post_a"]["input"]["properties"] == {"no": TEXT}


async def test_a_remote_description_pulls_in_its_neighbours_and_no_local_file(bench, tmp_path):
    (local := tmp_path / "local.json").write_text(json.dumps({"description": "private"}))
    references = {"near": "../types/a.json", "url": local.as_uri(), "path": str(local)}
    paths = {
        f"/{name}": {"post": {"requestBody": json_body({"$ref": reference})}}
        for name, reference in references.items()
    }
    async with serve(HttpServer({})) as server:
        server.answer("docs", body=openapi(paths))
        server.answer("types", body=TEXT)
        plan = await run_import(f"{server.url}/docs/api.json", bench.root, url=None)
    assert plan.imported == ["post_near"]
    assert "may not pull in local files" in plan.skipped[0].reason
    assert bench.written["upstreams"]["api"]["url"] == server.url
