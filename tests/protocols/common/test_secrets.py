from base64 import b64encode
from pathlib import Path

import pytest

from crank.protocols.common.errors import ConfigError
from crank.protocols.common.secrets import MAX_REMEMBERED, Secrets, looks_secret
from crank.protocols.common.settings import MIB


@pytest.mark.parametrize(
    "name", ["SHOP_TOKEN", "Authorization", "apiKey", "KEYCLOAK_PASSWORD", "SECRET_URL", "Cookie"]
)
def test_names_that_suggest_a_credential(name):
    assert looks_secret(name)


@pytest.mark.parametrize(
    "name", ["REGION", "X-Author", "keywords", "KEYCLOAK_URL", "OAUTH_TOKEN_URL", "AUTH_ENDPOINT"]
)
def test_names_that_do_not(name):
    assert not looks_secret(name)


def test_only_a_variable_with_a_telling_name_is_scrubbed():
    secrets = Secrets(Path(), {"API_KEY": "abcdefgh", "REGION": "eu-west-1"})
    assert secrets.scrub([secrets.env("API_KEY"), secrets.env("REGION")]) == [
        "[redacted]",
        "eu-west-1",
    ]
    with pytest.raises(ConfigError, match="OTHER is not set"):
        secrets.env("OTHER")


def test_a_file_is_read_as_saved_and_again_when_it_changes(tmp_path):
    secrets = Secrets(tmp_path, {})
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffirst-token\r\n\r\n")
    assert secrets.file("token") == "first-token"
    (tmp_path / "token").write_text("second-token")
    assert secrets.file("token") == "second-token"
    assert secrets.scrub("first-token second-token") == "[redacted] [redacted]"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot be read"), ("t".encode("utf-16"), "UTF-8"), (bytes(2 << 20), "larger")],
    ids=range(3),
)
def test_an_unusable_file_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        Secrets(tmp_path, {}).file("token")


def test_every_spelling_is_scrubbed_at_any_depth():
    secrets = Secrets(Path(), {})
    for credential in ('a "b"/c', "123456", "123456-longer", "short"):
        secrets.remember(credential)
    echoed = {'a "b"/c': ["?k=a%20%22b%22%2Fc", "a+%22b%22%2Fc", 123456, "123456-longer", "short"]}
    assert secrets.scrub(echoed) == {"[redacted]": ["?k=[redacted]", *["[redacted]"] * 3, "short"]}
    assert secrets.scrub("the callers", also=["callers"]) == "the [redacted]"


def test_a_credential_in_use_outlasts_rotated_ones():
    secrets = Secrets(Path(), {})
    for n in range(2 * MAX_REMEMBERED):
        secrets.remember("constant")
        secrets.remember(f"token-{n:03}")
    assert secrets.scrub("constant token-000 token-127") == "[redacted] token-000 [redacted]"


@pytest.mark.parametrize("joined", ["", "x", "xy", "xyz"])
def test_a_secret_is_found_where_megabytes_of_base64_are_decoded_in_parts(joined):
    secrets = Secrets(Path(), {})
    secret = secrets.remember("hunter2-hunter2")
    file = joined + b64encode(("a " * (3 * MIB // 8 - 3) + secret + " b" * 100).encode()).decode()
    assert secrets.scrub(file) != file
