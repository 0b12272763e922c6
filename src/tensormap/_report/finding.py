"""One paragraph of a summary."""

from typing import NamedTuple

LIMITING = 0.15  # a cause that costs this share of the workers' time limits the run


class Finding(NamedTuple):
    title: str
    text: str
    cost: float = 0.0  # the share of the workers' time that it may explain

    @property
    def limiting(self) -> bool:
        return self.cost >= LIMITING


def listed(items: list[str], most: int = 4) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
