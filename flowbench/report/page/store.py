"""Holds the page's bulky values, which are read only when they are shown."""

import base64
import json
import zlib
from typing import Any

from pydantic_core import to_json

_ELEMENT = '<script type="text/plain" id="store-{}">{}</script>'


class Store:
    """Each value is held once, in base 64. Adding one gives the number that finds it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.size = 0
        """The bytes that the values add to the page."""

    def __len__(self) -> int:
        return len(self._numbers)

    def add_json(self, value: Any) -> int:
        return self.add_bytes(zlib.compress(to_json(value), level=4))

    def add_bytes(self, content: bytes) -> int:
        text = base64.b64encode(content).decode()
        if text not in self._numbers:
            self._numbers[text] = len(self)
            self.size += len(text) + len(_ELEMENT)
        return self._numbers[text]

    def truncate(self, length: int) -> None:
        """Drop the values that were added since the store had this length."""
        while len(self) > length:
            text, _ = self._numbers.popitem()
            self.size -= len(text) + len(_ELEMENT)

    def html(self) -> str:
        return "\n".join(_ELEMENT.format(number, text) for text, number in self._numbers.items())


def script_json(value: Any) -> str:
    """JSON in which no text can close the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
