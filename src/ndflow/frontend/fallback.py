"""Why a call, or a part of one, runs in Python."""

from __future__ import annotations

from typing import NamedTuple

from ndflow.core.errors import Site


class FallbackReason(NamedTuple):
    """Why a call cannot be replayed."""

    cause: str
    remedy: str
    site: Site

    def __str__(self) -> str:
        return f"{self.cause} (at {self.site}).\n{self.remedy}"
