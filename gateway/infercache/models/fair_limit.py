"""A limit that all models share, and that none can take the whole of."""

from collections.abc import Callable
from typing import Final

from infercache.shared_counters import Elsewhere

_TIMES_WHAT_IS_LEFT: Final = 3


class FairLimit:
    """Divides a limit among models, so that no model can take all of it.

    A model may hold three times what it leaves free: three quarters, if it is the only one busy.

    So however many models hang, each leaves room for the next.
    """

    def __init__(self, limit: int, count_models: Callable[[], int], gauge: Elsewhere) -> None:
        """Makes a limit for the whole gateway. `gauge` counts what other processes hold."""
        self._used = 0
        self._gauge = gauge
        self._limit = limit
        self._count_models = count_models
        self._by_model: dict[str, int] = {}

    @property
    def used(self) -> int:
        """The amount that all models hold, in every process."""
        return self._used + self._gauge.elsewhere()

    def used_by(self, model: str) -> int:
        """Returns the amount that one model holds, in every process."""
        return self._by_model.get(model, 0) + self._gauge.elsewhere(model)

    def admits(self, model: str, amount: int) -> bool:
        """Whether a model may take this much more."""
        left, own = self._limit - self.used - amount, self.used_by(model)
        if own + amount <= _TIMES_WHAT_IS_LEFT * left:
            return True
        # A model's first call may take all that is left, and so may a model with no neighbours.
        return left >= 0 and (not own or self._count_models() < 2)

    def add(self, model: str, amount: int) -> None:
        """Charges an amount to a model. A negative amount gives it back."""
        self._used += amount
        self._gauge.add(amount, model)
        if own := self._by_model.get(model, 0) + amount:
            self._by_model[model] = own
        else:
            self._by_model.pop(model, None)
