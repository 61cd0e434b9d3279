"""What was compared, in the caller's words. It holds no row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mechtest.trial.inputs import Studies


@dataclass(frozen=True)
class Setting:
    """The models and what they are about.

    ``arms`` labels the arms that are compared, the controls' first. ``event`` is the level of a
    binary outcome whose risk is modelled, and None for a continuous outcome.
    """

    formula_a: str
    formula_y: str
    selection: str | None
    flexible: bool
    grouped: bool
    arms: tuple[str, ...]
    outcome: str
    event: str | None
    allocation: tuple[float, float]
    sizes: tuple[int, ...]

    @classmethod
    def of(
        cls,
        studies: Studies,
        formula_a: str,
        formula_y: str,
        selection: str | None,
        flexible: bool,
        grouped: bool,
    ) -> Setting:
        outcome = studies.outcome
        return cls(
            formula_a,
            formula_y,
            selection,
            flexible,
            grouped,
            arms=tuple(map(studies.arms.label, studies.arms.compared)),
            outcome=outcome.name,
            event=outcome.levels[1] if outcome.levels else None,
            allocation=(float(studies.allocation.min()), float(studies.allocation.max())),
            sizes=tuple(np.bincount(studies.source).tolist()),
        )

    @property
    def one_arm(self) -> bool:
        return len(self.arms) == 1

    @property
    def measure(self) -> str:
        """What each arm is summarised by."""
        if self.event is None:
            return f"mean {self.outcome}"
        return f"risk of {self.outcome} = {self.event}"

    @property
    def quantity(self) -> str:
        """What each study estimates."""
        if self.one_arm:
            return f"{self.measure} where {self.arms[0]}"
        return f"difference in {self.measure}, {self.arms[1]} less {self.arms[0]}"

    def fields(self) -> list[tuple[str, str]]:
        """The head of a summary."""
        pairs = [
            ("Treatment model", self.formula_a),
            ("Outcome model", self.formula_y),
            ("Selection model", self.selection or "the covariates of both"),
            ("Compared", self.quantity),
            ("Flexible terms", "yes" if self.flexible else "no"),
        ]
        if not self.one_arm:
            shares = dict.fromkeys(f"{share:.3g}" for share in self.allocation)
            pairs.append(("Trial allocation", " to ".join(shares)))
        return pairs
