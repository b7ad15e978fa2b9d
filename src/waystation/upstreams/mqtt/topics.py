"""Topic templates, in which a name is always text within one level."""

import re
from typing import Final

from waystation.config.table import Table
from waystation.model import READING_TYPES, RESULT_KINDS

_MAX_TEMPLATE_LENGTH: Final = 256
_FIELD: Final = re.compile(r"\{(\w+)\}")
_CHOICES: Final = {
    "type": f"(?:{'|'.join(READING_TYPES)})",
    "kind": f"(?:{'|'.join(RESULT_KINDS)})",
}
_ESCAPES: Final = {ord(character): f"%{ord(character):02X}" for character in "%/+#$"}


def escape(name: str) -> str:
    """Percent-encoding of what MQTT gives a meaning, so no two names come out alike."""
    return name.translate(_ESCAPES)


def fill(template: str, **names: str) -> str:
    return _FIELD.sub(lambda field: escape(names[field[1]]), template)


def read_template(table: Table, key: str, default: str, fields: tuple[str, ...]) -> str:
    template = table.text(key) or default
    text = _FIELD.sub(lambda field: "" if field[1] in fields else field[0], template)
    if re.search(r"[{}+#]", text) or not text.isprintable():
        known = ", ".join(f"{{{field}}}" for field in fields)
        fix = f'Write it like "{default}", without + or #. It may hold {known}.'
        raise table.fault(key, "is not a topic template", fix)
    if len(template) > _MAX_TEMPLATE_LENGTH:
        raise table.fault(key, "is too long", f"Use {_MAX_TEMPLATE_LENGTH} characters at most.")
    return template


def can_match(template: str, subscription: str, gateway: str) -> bool:
    """Whether any topic from the template would reach a subscription."""
    ours = template.replace("{gateway}", escape(gateway)).split("/")
    theirs = subscription.split("/")
    if theirs[-1] == "#":
        theirs[-1:] = ["+"] * (len(ours) - len(theirs) + 1)
    return len(ours) == len(theirs) and all(map(_level_can_match, ours, theirs))


def _level_can_match(ours: str, theirs: str) -> bool:
    parts = _FIELD.split(ours)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [_CHOICES.get(field, ".+") for field in parts[1::2]]
    return theirs == "+" or re.fullmatch("".join(parts), theirs) is not None
