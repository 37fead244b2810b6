"""Numbers as a spreadsheet writes them in most of Europe and South America: 0,25 and 1.234,5."""

import re
from collections.abc import Callable
from typing import Any

from moorage.errors import InputError, QuantityError

# A number that is a whole cell or the value of a pair, with an optional unit or exponent.
_NUMBER = re.compile(r"(?<![^\s=])([-+]?(?:\d++|[1-9]\d{0,2}(?:\.\d{3})++)),(\d++)(?=[A-Za-z]*+(?:[-+]?\d++)?(?:\s|$))")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class DecimalCommas:
    """Reads the cells of one table that fail with a decimal point.

    1,500 could also be fifteen hundred, so it stands only if another number, such as 0,25, shows what a comma means.
    """

    def __init__(self) -> None:
        self.in_use = False
        self._doubt: InputError | None = None

    def parse(self, parse: Callable[[str], Any], cell: str, error: InputError, place: tuple[str, int | None]) -> Any:
        """The value of a cell on which `parse` raised `error`. `place` is the cell's description and line."""
        if not (numbers := [found[0] for found in _NUMBER.finditer(cell)]):
            raise error
        try:
            value = parse(_NUMBER.sub(lambda found: f"{found[1].replace('.', '')}.{found[2].rstrip('0') or 0}", cell))
        except InputError as second:
            raise (error if _COULD_BE_THOUSANDS.fullmatch(numbers[0]) else second) from None
        if not all(map(_COULD_BE_THOUSANDS.fullmatch, numbers)):
            self.in_use = True
        elif self._doubt is None:
            advice = "the comma may be a thousands separator or a decimal comma; write it as 1500 or 1.5"
            self._doubt = QuantityError(f"{place[0]}: {advice}", line=place[1])
        return value

    def finish(self) -> None:
        """Refuse the table if it has left the meaning of its commas open."""
        if self._doubt and not self.in_use:
            raise self._doubt
