"""Templates, and the words in which they show times, sizes and values."""

from typing import Any, Final
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from waystation.logs import printable
from waystation.times import MINUTE, SECOND, format_duration, format_time, parse_moment

MAX_SHOWN: Final = 2000  # characters of one value


def render(template: str, **context: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(context)


def _text(item: object) -> object:
    """Control characters would reorder or hide the text around them."""
    return printable(item) if type(item) is str else item


def _value(item: Any) -> str:
    if isinstance(item, float):
        # Binary noise is hidden, but not the last digits of a meter or a time.
        return f"{item:.{15 if abs(item) >= 10**6 else 10}g}"
    text = item if isinstance(item, str) else msgspec.json.encode(item).decode()
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}…"


def _utc(time: str | int | None) -> str:
    text = format_time(time) if isinstance(time, int) else time
    return f"{text[:10]} {text[11:19]} UTC" if text else "no usable time"


@pass_context
def _ago(context: Context, time: str | None) -> str:
    if time is None:
        return "never"
    age = context["now"] - parse_moment(time)
    unit = MINUTE if abs(age) >= MINUTE else SECOND
    words = "just now"
    if abs(age) >= 2 * SECOND:
        words = ("{} ago" if age > 0 else "in {}").format(format_duration(abs(age) // unit * unit))
    return Markup('<time datetime="{}" title="{}">{}</time>').format(time, _utc(time), words)


def _link(page: str, /, **query: object) -> str:
    """Pages lie side by side and link relatively, so a proxy may put them under any path."""
    given = urlencode({name: item for name, item in query.items() if item not in (None, "")})
    return f"./{page}?{given}" if given else f"./{page}"


_TEMPLATES: Final = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["link"] = _link
_TEMPLATES.filters.update(
    ago=_ago,
    utc=_utc,
    stamp=format_time,
    value=_value,
    duration=format_duration,
    number="{:,}".format,
    words=lambda name: name.replace("_", " "),
)
