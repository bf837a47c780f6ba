"""Reads what an engine answered, whole or as a stream: whether it finished, and how it begins."""

from typing import Any, Final

import orjson

from infercache.apis.openai_chat.events import events_in

_DONE: Final = b"[DONE]"
_MESSAGE_EVENTS: Final = (b"", b"message")
_NOT_FINISHED: Final = ("abort", "error", "cancelled")
_REASONING: Final = ("reasoning_content", "reasoning")
_OTHER_OUTPUT: Final = ("tool_calls", "function_call", "refusal", "audio")
_CUT_CHARACTER: Final = "\ufffd"


class Completion:
    """What a response says, gathered from its one document or from its events."""

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.tokens = 0
        """Those of the prompt and of the answer together; zero if the engine did not say."""
        self.text = ""
        """What the first choice says."""
        self.reasoning = ""
        self.tools = ""
        """The names of the tools that it calls."""
        self.is_cut = False
        """Whether it ran into the limit on tokens, and so would have said more."""
        self._finished: dict[int, bool] = {}
        self._with_output: set[int] = set()

    def is_finished(self, choices: int) -> bool:
        """Whether there are at least this many choices, and each has ended."""
        finished = self._finished
        return len(finished) >= choices and all(finished.values())

    @property
    def has_an_empty_choice(self) -> bool:
        return len(self._with_output) < len(self._finished)

    def begins_like(self, other: "Completion") -> bool:
        """Whether both could be one answer, of which either may have been cut short."""
        if self.tools and other.tools:
            return _begin_alike(self.tools, other.tools) and _begin_alike(self.text, other.text)
        for whole, rest in ((self, other), (other, self)):
            # An engine returns a tool call or a thought that was cut short as text, or as nothing.
            is_plain = not (whole.is_cut or whole.tools or whole.reasoning)
            says_more = not _trimmed(whole.text).startswith(_trimmed(rest.text))
            if is_plain and (says_more or rest.tools or rest.reasoning.strip()):
                return False
        return _begin_alike(self.reasoning, other.reasoning) and _begin_alike(self.text, other.text)

    def add(self, document: dict[str, Any]) -> None:
        """Takes in a response, or one of its events. Raises ValueError if that is an error."""
        if document.get("error") or document.get("object") == "error":
            raise ValueError("the engine reported an error")
        self.id = self.id or str(document.get("id") or "")
        self.model = self.model or str(document.get("model") or "")
        self.tokens = _tokens_in(document) or self.tokens
        for place, choice in enumerate(document.get("choices") or ()):
            self._add_choice(int(choice.get("index", place)), choice)

    def _add_choice(self, index: int, choice: dict[str, Any]) -> None:
        reason = choice.get("finish_reason")
        if reason in _NOT_FINISHED:
            raise ValueError("the engine gave the answer up")
        self._finished[index] = self._finished.get(index, False) or bool(reason)
        message: dict[str, Any] = choice.get("message") or choice.get("delta") or {}
        text = str(message.get("content") or choice.get("text") or "")
        reasoning = str(message.get(_REASONING[0]) or message.get(_REASONING[1]) or "")
        if text.strip() or reasoning.strip() or any(message.get(each) for each in _OTHER_OUTPUT):
            self._with_output.add(index)
        if index == 0:
            self.text += text
            self.reasoning += reasoning
            self.is_cut = self.is_cut or reason == "length"
            for call in message.get("tool_calls") or ():
                self.tools += str((call.get("function") or {}).get("name") or "")


def completion_in(body: bytes, is_stream: bool) -> Completion | None:
    """Reads a complete response. None if it is malformed or cut short, or holds an error."""
    completion = Completion()
    try:
        if not is_stream:
            completion.add(orjson.loads(body))
            return completion
        for name, data in events_in(body):
            if name not in _MESSAGE_EVENTS and name != b"ping":
                return None
            if name != b"ping" and data.strip() != _DONE:
                completion.add(orjson.loads(data))
    except (ValueError, TypeError, AttributeError):
        return None
    return completion


def _begin_alike(one: str, other: str) -> bool:
    """Whether two texts are the same as far as the shorter goes."""
    first, second = _trimmed(one), _trimmed(other)
    return first.startswith(second) or second.startswith(first)


def _trimmed(text: str) -> str:
    """Leaves out outer white space, and a last character that was cut in two."""
    return text.rstrip(_CUT_CHARACTER).strip()


def _tokens_in(document: dict[str, Any]) -> int:
    """Counts a response's tokens by `usage`, or by the `timings` of llama.cpp's streams."""
    usage, timings = document.get("usage"), document.get("timings")
    if isinstance(usage, dict):
        counts = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
    elif isinstance(timings, dict):
        counts = [timings.get("cache_n"), timings.get("prompt_n"), timings.get("predicted_n")]
    else:
        return 0
    return sum([each for each in counts if type(each) is int and 0 < each < 1 << 28])
