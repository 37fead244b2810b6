"""Numbers as a spreadsheet writes them in most of Europe and South America: 0,25 and 1.234,5."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from moorage._util.files import StrPath
from moorage.errors import InputError, QuantityError

# A number that is a whole cell or the value of a pair, with an optional unit or exponent.
_NUMBER = re.compile(r"(?<![^\s=])([-+]?(?:\d++|[1-9]\d{0,2}(?:\.\d{3})++)),(\d++)(?=[A-Za-z]*+(?:[-+]?\d++)?(?:\s|$))")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# The same spreadsheets write fourteen thousand as 14.000.
_POINT_IN_THOUSANDS = rb'[ "]*+([1-9][0-9]{0,2}\.[0-9]{3})[ "]*+'
_BESIDE_SEMICOLONS = re.compile(rb";%b(?![^;\n])" % _POINT_IN_THOUSANDS)
_IN_ANY_CELL = re.compile(rb'[;\t|"\n]%b(?![^;\t|,\n]|,[0-9])' % _POINT_IN_THOUSANDS)


class DecimalCommas:
    """Reads the cells of one table that fail with a decimal point.

    1,500 could also be fifteen hundred, so it stands only if another number, such as 0,25, shows what a comma means.
    """

    def __init__(self) -> None:
        self._in_use = False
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
            self._in_use = True
        elif self._doubt is None:
            advice = "the comma may be a thousands separator or a decimal comma; write it as 1500 or 1.5"
            self._doubt = QuantityError(f"{place[0]}: {advice}", line=place[1])
        return value

    def finish(self, path: StrPath, table: bytes) -> None:
        """Refuse the table if it has left the meaning of its commas open, or has points as well."""
        if self._doubt and not self._in_use:
            raise self._doubt
        if not (found := (_IN_ANY_CELL if self._in_use else _BESIDE_SEMICOLONS).search(table)):
            return
        number = found[1].decode()
        if self._in_use:
            advice = "save the numbers without thousands separators"
            line = table.count(b"\n", 0, found.end(1)) + 1
            raise QuantityError(f"{number!r} has a point, in a table with decimal commas; {advice}", line=line)
        warnings.warn(f"{path}: {number!r} is read with a decimal point, not in thousands", stacklevel=1)
