from dataclasses import dataclass

SHOWN_OF_EACH = 8


@dataclass(frozen=True)
class Item:
    text: str
    url: str


@dataclass(frozen=True)
class Group:
    title: str
    tone: str
    items: list[Item]

    @property
    def shown(self) -> list[Item]:
        return self.items[:SHOWN_OF_EACH]

    @property
    def more(self) -> int:
        return len(self.items) - len(self.shown)
