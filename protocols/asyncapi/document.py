"""An AsyncAPI description with all that it refers to, as one tree."""

from urllib.parse import quote, unquote

import trio

from crank.protocols.common.importing import BadDescription, Documents, Unusable
from crank.protocols.common.jsontext import Json, JsonObject
from crank.protocols.common.pointers import is_reference, local_target, mappings_in, pointer_keys
from crank.protocols.common.schemas.inlining import inline
from crank.protocols.common.schemas.walking import as_list
from crank.protocols.common.yamltext import YamlError, load_yaml

MAX_REFERENCE_CHAIN = 50
_FILES = "x-files"
_MAX_STEPS = 500  # in the search for what a faulty pointer means
_MAX_SLASHES = 20  # unescaped, in one key


class Document:
    """Every `$ref` in `files` is a pointer into this tree; `written` has them as they were."""

    def __init__(self, files: list[Json], written: dict[str, str], notes: list[str]) -> None:
        self.root: JsonObject = files[0]
        self.notes = notes
        self._tree = {_FILES: files}
        self._written = written

    def follow(self, node: Json) -> Json:
        """Return what a node refers to, or the node. Raises `Unusable`."""
        for _ in range(MAX_REFERENCE_CHAIN):
            if not is_reference(node):
                return node
            reference = node["$ref"]
            if (node := local_target(self._tree, reference)) is None:
                raise Unusable(f"`$ref: {self._written[reference]}` leads nowhere")
        raise Unusable("a `$ref` leads back to itself")

    def mapping(self, node: Json, *keys: str) -> JsonObject:
        """Follow references and keys to a mapping, which is empty if there is none."""
        node = self.follow(node)
        if not isinstance(node, dict):
            return {}
        return self.mapping(node.get(keys[0]), *keys[1:]) if keys else node

    def with_traits(self, node: Json) -> JsonObject:
        """Return an operation or a message with what its traits add."""
        own = self.mapping(node)
        traits = (self.mapping(trait) for trait in as_list(own.get("traits")))
        return {key: value for part in (*traits, own) for key, value in part.items()}

    def schema(self, node: Json, *, as_object: bool = False) -> JsonObject:
        """Return a schema written out, without `$ref` or `allOf`. Raises `Unusable`."""
        self.follow(node)
        return inline({"allOf": [node], **self._tree}, as_object=as_object)[0]


def text_of(node: JsonObject, key: str) -> str:
    """Return a key's text, which YAML may have read as a number."""
    value = node.get(key)
    return str(value).strip() if isinstance(value, str | int | float) else ""


async def load_document(source: str, documents: Documents) -> Document:
    """Read a description and the files it refers to. Only the first must be readable."""
    numbers, locations = {source: 0}, [source]
    files: list[Json] = []
    written: dict[str, str] = {}
    notes: list[str] = []
    holders = []
    for location in locations:  # grows as references are found
        try:
            files.append(await _read(location, documents))
        except BadDescription as error:
            if location == source:
                raise
            files.append(None)
            notes.append(f"A file that the description refers to was left out. {error}")
        if location == source:
            _check_version(files[0])
        for holder in filter(is_reference, mappings_in(files[-1])):
            target, _, pointer = holder["$ref"].partition("#")
            target = documents.resolve(target, location)
            if numbers.setdefault(target, len(locations)) == len(locations):
                locations.append(target)
            reference = f"#/{_FILES}/{numbers[target]}{pointer}"
            written[reference], holder["$ref"] = holder["$ref"], reference
            holders.append(holder)
    tree = {_FILES: files}
    for holder in holders:
        if local_target(tree, holder["$ref"]) is None and (meant := _meant(tree, holder["$ref"])):
            written[meant], holder["$ref"] = written[holder["$ref"]], meant
    return Document(files, written, notes)


def _meant(tree: JsonObject, reference: str) -> str | None:
    """Correct a pointer that leaves a key's slashes unescaped, or leads through a `$ref`."""
    pending: list[tuple[Json, str, list[str]]] = [(tree, "#", _keys(reference))]
    for _ in range(_MAX_STEPS):
        if not pending:
            break
        node, pointer, keys = pending.pop()
        if not keys:
            return pointer
        if is_reference(node):
            pending.append((tree, "#", _keys(node["$ref"]) + keys))
        if isinstance(node, list):
            node = {str(index): each for index, each in enumerate(node)}
        # The shortest key is tried first, as it is what the pointer says.
        for count in range(min(len(keys), _MAX_SLASHES + 1), 0, -1):
            if isinstance(node, dict) and (key := "/".join(keys[:count])) in node:
                step = quote(key.replace("~", "~0").replace("/", "~1"))
                pending.append((node[key], f"{pointer}/{step}", keys[count:]))
    return None


def _keys(reference: str) -> list[str]:
    return pointer_keys(unquote(reference.removeprefix("#")))


async def _read(location: str, documents: Documents) -> Json:
    data = await documents.read(location)
    try:
        return await trio.to_thread.run_sync(load_yaml, data, abandon_on_cancel=True)
    except YamlError as error:
        name = location.partition("?")[0].rpartition("/")[2]
        raise BadDescription(f"{name} is neither YAML nor JSON: {error}.") from error


def _check_version(root: Json) -> None:
    if not isinstance(root, dict) or "asyncapi" not in root:
        is_openapi = isinstance(root, dict) and ("openapi" in root or "swagger" in root)
        hint = " Import it as `openapi`." if is_openapi else ""
        raise BadDescription(f"This is not AsyncAPI: it has no `asyncapi` key.{hint}")
    version = text_of(root, "asyncapi")
    if version.partition(".")[0] not in ("2", "3"):
        raise BadDescription(f"AsyncAPI {version} is not supported. Convert it to version 2 or 3.")
