"""The settings of the looser kinds of reuse, and of what counts as the same answer."""

from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from infercache.config.section import Section


def _text_step(name: object) -> object:
    """Turns the other spellings of a text step's name into its usual spelling."""
    if not isinstance(name, str):
        return name
    name = name.lower().replace("-", "_").replace(" ", "_")
    return "collapse_spaces" if name == "collapse" else name


TextStep = Annotated[
    Literal["nfc", "trim", "collapse_spaces", "casefold"], BeforeValidator(_text_step)
]


class Tolerance(Section):
    """How far two answers may differ and be the same. The defaults depend on the datatype."""

    rtol: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    atol: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Normalize(Section):
    """How inputs are normalised, so that nearly equal requests share a key."""

    text: frozenset[TextStep] = frozenset()
    round: int | None = Field(default=None, ge=0, le=15)
    inputs: frozenset[str] = frozenset()
    """The inputs to normalise. Empty means all of them."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.text and self.round is None:
            raise ValueError("give text, as in [trim, casefold], or round, as in 4")
        return self


class Similar(Section):
    """When a request may be given the answer to a similar request."""

    input: str = Field(min_length=1)
    metric: Literal["cosine", "l2"] = "cosine"
    max_error: float | None = Field(default=None, gt=0, lt=1)
    max_distance: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Alone, a fixed threshold. With `max_error`, a ceiling on the learned one."""
    agree: Literal["tolerance", "equal", "argmax"] = "tolerance"
    tolerance: Tolerance | None = None
    embed_with: str | None = None
    embed_input: str | None = None
    embed_output: str | None = None

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.max_error is None and self.max_distance is None:
            raise ValueError("give max_error, as in 0.02, or a fixed max_distance")
        if not self.embed_with and (self.embed_input or self.embed_output):
            raise ValueError("embed_input and embed_output need embed_with; name that model")
        if self.tolerance and self.agree != "tolerance":
            raise ValueError(f"`agree: {self.agree}` uses no tolerance; remove one of them")
        if find_spec("usearch") is None:
            raise ValueError(
                "it needs usearch; in a clone of infercache, run pip install '.[similar]'"
            )
        return self
