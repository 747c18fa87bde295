"""Exempts ndflow's own imports from `-X lazy_imports=all`, since its modules register rules as they load."""

from __future__ import annotations

import sys
from typing import Any


def _exempt_own_imports() -> None:
    settings: Any = sys
    previous = settings.get_lazy_imports_filter()

    def is_lazy(importer: str | None, *details: Any) -> bool:
        is_own = (importer or "").partition(".")[0] == "ndflow"
        return not is_own and (previous is None or previous(importer, *details))

    settings.set_lazy_imports_filter(is_lazy)


if getattr(sys, "get_lazy_imports", str)() == "all":
    _exempt_own_imports()
