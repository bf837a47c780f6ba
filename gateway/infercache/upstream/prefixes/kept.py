"""Chooses the prefixes to keep warm: the pinned ones, then shared ones learned from traffic."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from infercache.config.prefixes import TOKEN_BYTES, Prefixes, Prompt
from infercache.telemetry.counters import ReuseCounts, Usage

_RECENT_PROMPTS = 64
_LONGEST_LEARNED = 64 << 10
_SPARE_CANDIDATES = 64
_USES_TO_KEEP = 3
_SAME_PREFIX = 0.8
"""A prefix that is this share of a longer one counts as the same: questions often start alike."""
_HALF_LIFE_PROMPTS = 1024
_MOST_FRAMES = 4
_FRAME_IDLE_USES = 256
"""A frame is forgotten once its prefix has been used this often without it."""


@dataclass(slots=True, eq=False)
class Prefix:
    """A kept prefix, or a candidate, with how much it has been used."""

    prompt: Prompt
    source: Literal["config", "admin", "learned"]
    uses: int = 0
    refreshes: int = 0
    popularity: float = 0.0
    frames: dict[bytes, int] = field(default_factory=dict, repr=False)
    """The frames in which an engine has accepted the prefix, each with `uses` at the last time."""
    reuse: ReuseCounts = field(default_factory=ReuseCounts)

    def note_answer(self, frame: bytes, usage: Usage | None) -> None:
        """Learns from a call that started with the prefix, and that the engine accepted."""
        if usage is not None:
            self.reuse.add(usage)
        oldest = self.uses - _FRAME_IDLE_USES
        self.frames = {each: used for each, used in self.frames.items() if used > oldest}
        # A new frame displaces none, or a salt that differs in each call would cause endless work.
        if frame and (frame in self.frames or len(self.frames) < _MOST_FRAMES):
            self.frames[frame] = self.uses


class Framed(NamedTuple):
    """A prefix in one frame, which an engine caches apart from the same prefix in another."""

    prefix: Prefix
    frame: bytes
    """Empty for a KServe model, whose prompt is all in one input."""


class KeptPrefixes:
    """Holds one model's pinned prefixes and, in the room that is left, its most popular ones."""

    def __init__(self, settings: Prefixes, keep_first: bool) -> None:
        self.pinned: list[Prefix] = []
        self.learned: list[Prefix] = []
        self._candidates: list[Prefix] = []
        self._recent: deque[Prompt] = deque(maxlen=_RECENT_PROMPTS)
        self._prompts = 0
        self.configure(settings, keep_first)

    @property
    def all(self) -> list[Prefix]:
        return self.pinned + self.learned

    def configure(self, settings: Prefixes, keep_first: bool) -> None:
        """Applies new settings. Pins made while running stay, as far as there is room for them."""
        self._settings, self._keep_first = settings, keep_first
        known = {prefix.prompt: prefix for prefix in self.pinned}
        configured = [known.get(p) or Prefix(p, "config") for p in dict.fromkeys(settings.keep)]
        for prefix in configured:
            prefix.source = "config"
        live = [p for p in self.pinned if p.source == "admin"]
        self.pinned = (configured + live)[: self._settings.most_pins]
        self._drop_candidates_like_pins()

    def pin(self, prompt: Prompt) -> Prefix:
        """Pins a prompt as a prefix, and returns it. Raises ValueError if there is no room."""
        if pinned := next((prefix for prefix in self.pinned if prefix.prompt == prompt), None):
            return pinned
        if len(self.pinned) >= self._settings.most_pins:
            raise ValueError(
                f"{len(self.pinned)} prefixes are pinned, and max is {self._settings.most_pins}; "
                "unpin one, or raise prefixes.max"
            )
        self.pinned.append(Prefix(prompt, "admin"))
        self._drop_candidates_like_pins()
        return self.pinned[-1]

    def unpin(self, prefix_id: str) -> bool:
        """Removes a pinned or learned prefix, and returns whether it existed.

        Raises ValueError for a prefix that is in the configuration file.
        """
        prefix = next((each for each in self.all if each.prompt.id == prefix_id), None)
        if prefix is None:
            return False
        if prefix.source == "config":
            raise ValueError("this prefix is in the configuration file; remove it there")
        (self.pinned if prefix.source == "admin" else self._candidates).remove(prefix)
        self._choose_learned()
        return True

    def note(self, prompt: Prompt) -> list[Prefix]:
        """Counts a real request. Returns the kept prefixes that its prompt starts with."""
        if len(self.pinned) < (self._settings.max or 0):
            start = prompt.data[:_LONGEST_LEARNED]
            self._learn(Prompt(start, prompt.is_text, opening=prompt.opening))
        used = self.used_by(prompt)
        for prefix in used:
            prefix.uses += 1
        return used

    def used_by(self, prompt: Prompt) -> list[Prefix]:
        """Returns the kept prefixes that a prompt starts with."""
        return [prefix for prefix in self.all if prompt.starts_with(prefix.prompt)]

    def _learn(self, prompt: Prompt) -> None:
        """Updates the candidates and their popularity from one prompt."""
        shared = _longest_shared(prompt, self._recent, self._settings.min_tokens * TOKEN_BYTES)
        self._recent.append(prompt)
        if shared is not None:
            self._consider(shared)
        # Only the longest gains, or a greeting that all prompts share would beat each of them.
        starts = [p for p in self._candidates + self.pinned if prompt.starts_with(p.prompt)]
        if starts:
            max(starts, key=lambda each: len(each.prompt.data)).popularity += 1
        self._prompts += 1
        if not self._prompts % _HALF_LIFE_PROMPTS:
            for candidate in self._candidates:
                candidate.popularity /= 2
        self._choose_learned()

    def _consider(self, shared: Prompt) -> None:
        """Adds a shared prefix as a candidate, unless nearly the same prefix is known."""
        for known in self.pinned + self._candidates:
            if _is_most_of(shared, known.prompt):
                if known.source == "learned":
                    known.prompt = shared
                return
            if _is_most_of(known.prompt, shared):
                return
        spare = [each for each in self._candidates if each not in self.learned]
        if len(spare) >= _SPARE_CANDIDATES:
            self._candidates.remove(min(spare, key=lambda each: each.popularity))
        self._candidates.append(Prefix(shared, "learned", popularity=1))

    def _drop_candidates_like_pins(self) -> None:
        pins = [pin.prompt for pin in self.pinned]
        self._candidates = [
            each
            for each in self._candidates
            if not any(
                _is_most_of(pin, each.prompt) or _is_most_of(each.prompt, pin) for pin in pins
            )
        ]
        self._choose_learned()

    def _choose_learned(self) -> None:
        """Fills the room beside the pins with popular candidates."""
        candidates, learned = set(self._candidates), set(self.learned)
        held = [each for each in self.learned if each in candidates]
        new = [c for c in self._candidates if c.popularity >= _USES_TO_KEEP and c not in learned]
        ranked = held + new
        if not self._keep_first:
            ranked.sort(key=lambda each: -each.popularity)  # stable: a tie displaces nothing
        self.learned = ranked[: max(0, (self._settings.max or 0) - len(self.pinned))]


def _is_most_of(shorter: Prompt, longer: Prompt) -> bool:
    """Whether `shorter` is a prefix of `longer`, and nearly all of it."""
    return len(shorter.data) >= _SAME_PREFIX * len(longer.data) and longer.starts_with(shorter)


def _longest_shared(prompt: Prompt, others: Sequence[Prompt], least: int) -> Prompt | None:
    """Returns the longest prefix that the prompt shares with another, or None if under `least`.

    Only prompts that go on to differ count, so a repeat or the next turn of a chat does not.
    """
    data, longest = prompt.data, 0
    if len(data) < least:
        return None
    for other in others:
        if other.is_text == prompt.is_text and other.data[:least] == data[:least]:
            size = min(len(data), len(other.data))
            ours, theirs = (np.frombuffer(each, np.uint8, size) for each in (data, other.data))
            shared = int((ours != theirs).argmax())
            if ours[shared] == theirs[shared] and prompt.opening != other.opening:
                shared = size  # they differ only after their system prompts
            longest = max(longest, shared)
    if prompt.is_text:
        while 0 < longest < len(data) and data[longest] & 0xC0 == 0x80:  # not inside a character
            longest -= 1
    else:
        longest -= longest % TOKEN_BYTES
    return Prompt(data[:longest], prompt.is_text) if longest >= least else None
