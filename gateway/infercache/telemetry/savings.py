"""Puts a price on the answers that a cache has saved."""

from dataclasses import dataclass


@dataclass(slots=True)
class Savings:
    """The model time that a model's cached answers have saved.

    Answers are priced late, so that a first guess at the model's cost is corrected and not kept.
    """

    seconds: float = 0.0
    """The time saved by all answers, at the best known cost."""
    most_seconds: float = 0.0
    """The most that `seconds` has been, for a counter that must not fall."""
    _settled_seconds: float = 0.0
    _settled_answers: int = 0
    _settled_as_stored: float = 0.0

    def price(self, answers: int, as_stored: float, cost: float, is_final: bool) -> None:
        """Values the answers not yet settled at `cost` seconds each, and settles them if final.

        `answers` and `as_stored`, the sum of their stored costs, are totals since the start. With
        no `cost`, the stored costs are used.
        """
        unsettled = (answers - self._settled_answers) * cost or as_stored - self._settled_as_stored
        self.seconds = self._settled_seconds + unsettled
        self.most_seconds = max(self.most_seconds, self.seconds)
        if is_final:
            self._settled_seconds, self._settled_answers = self.seconds, answers
            self._settled_as_stored = as_stored
