"""Text from a file, made safe to print."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """On one line, with the characters that could steer a terminal spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
