"""Remembers how the latest reload of the configuration went."""

from dataclasses import dataclass, field


@dataclass
class ReloadStatus:
    """How the running settings differ from the configuration that was last read."""

    failure: str = ""
    """Why the latest reload was refused. It is empty if that reload succeeded, or none was made."""
    need_a_restart: list[str] = field(default_factory=list)
    """The top-level settings whose new values the latest successful reload could not apply."""

    def note_failure(self, why: str) -> None:
        self.failure = why

    def note_success(self, need_a_restart: list[str]) -> None:
        """Records a reload that was accepted, but could not apply these settings."""
        self.failure, self.need_a_restart = "", need_a_restart
