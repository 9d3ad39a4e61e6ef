"""The values that a trial reported for one metric, in order. The first report is step 1.

Every early step is kept, and later ones ever more sparsely: about 100 of a thousand, and 400 of
a billion. The steps that are kept are the same in every trial, so curves can be compared there.
"""

from collections.abc import Iterator
from typing import Self

from muster.objects import Obj

_SPARSENESS = 20
_DIGITS = 6


class Series:
    def __init__(self) -> None:
        self.count = 0
        self._kept: list[float | None] = []
        self._last: float | None = None
        self._next_step = 1

    def add(self, value: float | None) -> None:
        """None stands for a report that was not a finite number."""
        self.count += 1
        self._last = None if value is None else float(f"{value:.{_DIGITS}g}")
        if self.count == self._next_step:
            self._kept.append(self._last)
            self._next_step = _step_after(self.count)

    def kept(self) -> list[tuple[int, float | None]]:
        return list(zip(_kept_steps(self.count), self._kept, strict=False))

    def points(self) -> list[tuple[int, float]]:
        """The steps and values to plot, the last one included."""
        points = dict([*self.kept(), (self.count, self._last)])
        return [(step, value) for step, value in points.items() if value is not None]

    def encode(self) -> Obj:
        return {"count": self.count, "kept": self._kept, "last": self._last}

    @classmethod
    def decode(cls, stored: Obj) -> Self:
        def value(number: float | None) -> float | None:
            return None if number is None else float(number)

        series = cls()
        series.count, series._last = int(stored["count"]), value(stored["last"])
        series._kept = [value(number) for number in stored["kept"]]
        series._next_step = _step_after(max(_kept_steps(series.count), default=0))
        return series


def _step_after(step: int) -> int:
    return step + max(1, step // _SPARSENESS)


def _kept_steps(count: int) -> Iterator[int]:
    step = 0
    while (step := _step_after(step)) <= count:
        yield step
