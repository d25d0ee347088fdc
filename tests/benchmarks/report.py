"""Figures, and how each stands against its targets."""

from statistics import median

from attrs import frozen

# At ten times the size, the cost of one unit is flat if it has grown by no more than this.
FLAT = 1.25


class Unsound(Exception):
    """A measurement cannot be made, or a reply was wrong. No figure is given for it."""


def require(holds, fault):
    if not holds:
        raise Unsound(fault)


@frozen
class Figure:
    """The median of some rounds. `target` must be reached, and `aim` is the next to try for."""

    name: str
    rounds: list[float]
    unit: str = ""
    target: float | None = None
    aim: float | None = None
    higher_is_better: bool = False

    @property
    def value(self):
        return median(self.rounds)

    def reaches(self, mark):
        return self.value >= mark if self.higher_is_better else self.value <= mark

    @property
    def missed(self):
        return self.target is not None and not self.reaches(self.target)

    def __str__(self):
        notes = []
        if len(self.rounds) > 1:
            notes.append(f"({_number(min(self.rounds))} to {_number(max(self.rounds))})")
        sign = "≥" if self.higher_is_better else "≤"
        for label, mark, failure in (
            ("target", self.target, "MISSED"),
            ("aim", self.aim, "missed"),
        ):
            if mark is not None:
                verdict = "met" if self.reaches(mark) else failure
                notes.append(f"[{label} {sign} {mark:,g}: {verdict}]")
        return f"{self.name:<62} {_number(self.value):>8} {self.unit:<8} {' '.join(notes)}".rstrip()


def ratios(numerators, denominators):
    """Pair rounds that ran next to each other, so that the machine's drift cancels."""
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def growth(name, small, large):
    """Compare the cost of one unit at two sizes."""
    return Figure(name, ratios(large, small), "times", target=FLAT)


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
