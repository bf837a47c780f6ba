"""Remembers how the latest reload of the configuration went."""

from dataclasses import dataclass, field

from pydantic import BaseModel


@dataclass
class ReloadStatus:
    """How the running settings differ from the configuration that was last read."""

    failure: str = ""
    """Why the latest reload was refused. It is empty if that reload succeeded, or none was made."""
    need_a_restart: list[str] = field(default_factory=list)
    """The top-level settings whose new values the latest successful reload could not apply."""

    def note_failure(self, why: str) -> None:
        self.failure = why

    def note_success(self, wanted: BaseModel, running: BaseModel) -> None:
        """Records a reload that was given the `wanted` settings, and left these `running`."""
        self.failure = ""
        self.need_a_restart = [name for name, value in wanted if value != getattr(running, name)]
