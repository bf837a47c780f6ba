"""The settings of the looser kinds of reuse."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from infercache.config.section import Section


def _text_step(name: object) -> object:
    if not isinstance(name, str):
        return name
    name = name.lower().replace("-", "_").replace(" ", "_")
    return "collapse_spaces" if name == "collapse" else name


TextStep = Annotated[
    Literal["nfc", "trim", "collapse_spaces", "casefold"], BeforeValidator(_text_step)
]


class Normalize(Section):
    text: frozenset[TextStep] = frozenset()
    round: int | None = Field(default=None, ge=0, le=15)
    inputs: frozenset[str] = frozenset()
    """Empty for all."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.text and self.round is None:
            raise ValueError("give text, as in [trim, casefold], or round, as in 4")
        return self
