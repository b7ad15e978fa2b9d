"""Free text, reduced to the words that are the program's own.

A message may quote a frame, a path or a server, and no list of what to take out could be complete.
So a word is kept only if it stands next to the same neighbour somewhere in our source.
"""

import errno
import os
import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Final

import waystation

LEFT_OUT: Final = "…"
_MAX_LENGTH: Final = 1000
_WORD: Final = re.compile(r"[a-z]+(?:['_-][a-z]+)*")
_PUNCTUATION: Final = "().,:;"
_FRAME: Final = re.compile(r'\s*File ".*/waystation/([\w/]+\.py)", line (\d{1,4}), in (\w+)')
# What follows these comes from a device or a server.
_QUOTING: Final = re.compile(r"(bad frame|refused as|is refused|advertisement|kept a message).*")
_OTHERS_WORDS: Final = (
    *map(os.strerror, errno.errorcode),
    "name or service not known, temporary failure in name resolution",
    "unable to get local issuer certificate, self-signed certificate, hostname mismatch",
    "traceback (most recent call last)",
)


class Wording:
    def __init__(self, names: Collection[str]) -> None:
        """`names` are kept wherever they stand."""
        root = Path(waystation.__file__).parent
        folders = root, root / "transports", root / "firmware_profiles"
        files = {
            str(file.relative_to(root)): file for each in folders for file in each.rglob("*.py")
        }
        source = "\n".join(file.read_text("utf-8") for file in files.values())
        self._files, self._names = set(files), names
        self._pairs = set(pairwise(_WORD.findall(" ".join([source, *_OTHERS_WORDS]).lower())))
        self._literals = set(re.findall(r'"([a-z][a-z0-9_-]*)"', source))
        self._errors = set(re.findall(r"\b[A-Z]\w+Error\b", source))

    def is_literal(self, text: str) -> bool:
        """Whether the source has it in quotes, as it has every key of a config."""
        return text in self._literals

    def reduce(self, text: str) -> str:
        if (frame := _FRAME.fullmatch(text)) and frame[1] in self._files:
            return f"at {frame[1]}:{frame[2]}"
        tokens = _QUOTING.sub(rf"\1 {LEFT_OUT}", text[:_MAX_LENGTH]).split()
        words = ["", *(token.strip(_PUNCTUATION) for token in tokens), ""]
        kept: list[str] = []
        for token, before, word, after in zip(tokens, words, words[1:], words[2:], strict=False):
            if self._is_ours(before, word, after):
                kept.append(token)
            elif kept[-1:] != [LEFT_OUT]:
                kept.append(LEFT_OUT)
        return " ".join(kept)

    def _is_ours(self, before: str, word: str, after: str) -> bool:
        is_status = before == "HTTP" and re.fullmatch(r"[1-5]\d\d", word)
        pairs = (before.lower(), word.lower()), (word.lower(), after.lower())
        is_known = word in self._names or word in self._errors
        return bool(is_status or is_known or not self._pairs.isdisjoint(pairs))
