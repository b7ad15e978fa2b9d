"""What a page is asked, and long lists in pages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Final, TypeVar

from msgspec import Struct
from starlette.exceptions import HTTPException

from waystation.store.base import Store
from waystation.supervisor import ActorStatus
from waystation.views.devices import Config
from waystation.web.surveys import Surveys

T = TypeVar("T")

PAGE_SIZE: Final = 20


class Page(Struct):
    items: Sequence[Any]
    number: int
    pages: int
    total: int


class Question(Struct):
    query: Mapping[str, str]
    config: Config
    store: Store
    actors: Mapping[str, ActorStatus]
    surveys: Surveys
    now: int

    def survey(self, view: Callable[[Config, Store], T]) -> T:
        return self.surveys.take(view, self.config, self.store)

    def choice(self, name: str, options: Collection[str]) -> str | None:
        if (chosen := self.query.get(name) or None) and chosen not in options:
            raise HTTPException(400, f"The {name} must be one of: {', '.join(options)}.")
        return chosen

    def page(self, name: str, items: Sequence[Any]) -> Page:
        """A list that has shrunk since the link was made shows its last page."""
        text = self.query.get(name) or "1"
        if not (text.isdecimal() and len(text) < 10):
            raise HTTPException(400, f"The {name} must be a page's number.")
        pages = max(-(-len(items) // PAGE_SIZE), 1)
        number = min(max(int(text), 1), pages)
        return Page(items[(number - 1) * PAGE_SIZE :][:PAGE_SIZE], number, pages, len(items))
