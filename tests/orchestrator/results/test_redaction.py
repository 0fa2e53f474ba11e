"""The removal of credentials from the URLs of object stores and tracking servers."""

import pytest

from paretotta.orchestrator.errors import redact_secrets, redact_urls


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgresql://me:p@ss/w0rd@host/db failed", "at postgresql://host/db failed"),
        ("'https://host/x?token=abc' failed", "'https://host/x' failed"),
        ("http://bob:SEK'RET@host:5055 is down", "http://host:5055 is down"),
        ("""'http://bob:a!$&\\'()*+,;=:"%40@host/x?key=SEK'RET'.""", "'http://host/x'."),
    ],
)
def test_credentials_are_removed_from_urls(text, expected):
    assert redact_urls(text) == expected


def test_password_outside_url_is_redacted():
    message = "Port could not be cast to integer value as 'hunter' (bob:hunter/two!)"
    assert "hunter" not in redact_secrets(message, "http://bob:hunter/two!@host")
