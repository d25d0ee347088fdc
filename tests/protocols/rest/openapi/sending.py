"""Pieces of descriptions, and reading what was sent."""

import base64
from email import message_from_bytes, policy

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
FILE = {"type": "string", "format": "binary"}
BYTES = bytes(range(256))
ENCODED = base64.b64encode(BYTES).decode()


def ref(name, place="components/schemas"):
    return {"$ref": f"#/{place}/{name}"}


def parameter(name, place, schema=TEXT, **rest):
    return {"name": name, "in": place, "schema": schema, **rest}


def content(media_type, schema, **media):
    return {"requestBody": {"content": {media_type: {"schema": schema, **media}}}}


def parts(request):
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
    ]
