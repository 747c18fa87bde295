"""The backing of an array that has a shape and a dtype but no data, as while a program is traced."""

from __future__ import annotations

from typing import Any

from ndflow.core.array import Array
from ndflow.core.devices import HOST, Device
from ndflow.core.dispatch import Operands, Params, Use
from ndflow.core.errors import NoValueError, user_site
from ndflow.core.primitive import Primitive


class _NoData:
    """The backing of a traced array."""

    @property
    def device(self) -> Device:
        return HOST

    def process(self, primitive: Primitive, operands: Operands, params: Params) -> Any:
        return self.fetch(operands[0], Use.MEMORY)

    def fetch(self, array: Array, use: Use) -> Any:
        raise NoValueError(
            f"an array from the body of a cond or a loop is used outside it (at {user_site()}). "
            "Return it from the body, or write it into an array made outside."
        )


NO_DATA = _NoData()
