"""Reads a chat or text completion request: its prompt, and whether its answer can repeat."""

import json
import re
from typing import Any, Final

import msgspec
import orjson

from infercache.apis.post import Post, PostHead
from infercache.files.json_keys import unique_keys
from infercache.protocol.outcome import Reason

UNKEYED_FIELDS: Final = ("prompt_cache_key", "request_id", "safety_identifier", "user")
"""They say who asks, and cannot change the answer. Every other field is keyed."""
_LEAST_TELLING: Final = 4
"""An unkeyed value that is shorter than this would be found in a response by chance."""
PROBE_TOKENS: Final = 8
_TOKEN_LIMITS: Final = ("max_tokens", "max_completion_tokens", "n_predict", "max_new_tokens")
_NOT_IN_A_PROBE: Final = ("stream", "stream_options", "min_tokens", "min_new_tokens")
_OF_THE_SERVERS_STATE: Final = (
    "kv_transfer_params",
    "session_params",
    "store",
    "web_search_options",
)
_REFERENCES: Final = ("url", "image", "video", "path", "file_id", "uuid")
"""The ends of the names by which a part of a message points at something outside the request."""
_LOCATIONS: Final = ("http://", "https://", "file://")
_RANDOM_SEED: Final = 0xFFFFFFFF
"""llama.cpp's way to write -1."""
_MOST_RESPELT: Final = 1 << 20
"""A longer body is keyed by its bytes, as parsing it again would hold up the event loop."""
_DECODER: Final = json.JSONDecoder(object_pairs_hook=unique_keys)


class Chat(Post):
    """A request to `/v1/chat/completions` or `/v1/completions`, with its parsed fields."""

    def __init__(self, head: PostHead, body: bytes, fields: dict[str, Any]) -> None:
        """`fields` is empty for a body that is no such request, which is then never cached."""
        super().__init__(head, body)
        self.fields = fields
        self.bypass = None if fields else Reason.INVALID_REQUEST
        self.is_probe = False
        """Whether verification made it, to ask for only the first tokens."""
        self._keyed: bytes | None = None
        self._unkeyed: list[tuple[bytes, bytes]] | None = None

    @property
    def model_field(self) -> str:
        return str(self.fields.get("model", ""))

    @property
    def is_stream(self) -> bool:
        return self.fields.get("stream") not in (None, False)

    @property
    def asks_to_repeat(self) -> bool:
        """Whether it asks for greedy decoding, or gives a seed."""
        temperature, seed = self.fields.get("temperature"), self.fields.get("seed")
        if type(temperature) in (int, float) and temperature == 0:
            return True
        return type(seed) is int and seed >= 0 and seed != _RANDOM_SEED

    @property
    def choices(self) -> int:
        """How many it asks for: `n` for each prompt. A list of token ids is one prompt."""
        each, prompt = self.fields.get("n"), self.fields.get("prompt")
        is_batch = isinstance(prompt, list) and not any(isinstance(one, int) for one in prompt)
        prompts = len(prompt) if isinstance(prompt, list) and is_batch else 1
        return max(1, prompts * (each if type(each) is int else 1))

    @property
    def has_external_state(self) -> bool:
        """Whether its answer depends on, or it changes, something that is not in its body."""
        if any(self.fields.get(name) not in (None, False) for name in _OF_THE_SERVERS_STATE):
            return True
        for message in self.messages:
            content = message.get("content")
            if message.get("audio") or (not isinstance(content, str) and _refers_out(content)):
                return True
        return False

    @property
    def messages(self) -> list[dict[str, Any]]:
        """Its messages; none for a text completion."""
        given = self.fields.get("messages")
        return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []

    def keyed(self) -> bytes:
        """What its key is made from: its fields by name, with no white space.

        Order inside a field is kept, as the order of a schema's keys reaches the prompt.
        """
        if self._keyed is None:
            self._keyed = _respelt(self.body) or b" " + self.body
        return self._keyed

    def is_quoted_in(self, part: bytes) -> bool:
        """Whether part of a response shows an unkeyed field, other than from the keyed ones."""
        return any(_shows(part, name, text) for name, text in self._unkeyed_fields())

    def unkeyed_texts(self) -> list[bytes]:
        return [text for _, text in self._unkeyed_fields()]

    def _unkeyed_fields(self) -> list[tuple[bytes, bytes]]:
        """Each unkeyed field's name and text, with and without escapes for what is not ASCII."""
        if self._unkeyed is not None:
            return self._unkeyed
        found: list[tuple[bytes, bytes]] = []
        for name in UNKEYED_FIELDS:
            if isinstance(value := self.fields.get(name), str) and value:
                escaped, plain = json.dumps(value).encode()[1:-1], orjson.dumps(value)[1:-1]
                if len(plain) < _LEAST_TELLING or plain not in self.keyed():
                    found += [(name.encode(), each) for each in {escaped, plain}]
        self._unkeyed = found
        return found

    def has_input(self, text: bytes) -> bool:
        return text in self.keyed()

    def routing_text(self) -> bytes:
        """Its prompt, in the order in which engines cache it. A later turn only adds to the end."""
        fields = self.fields
        parts = [_text(fields.get(name)) for name in ("model", "cache_salt", "tools", "prompt")]
        for message in self.messages:
            parts.append(_text(message.get("role")))
            parts.append(_text(message.get("content")))
            if "tool_calls" in message:
                parts.append(_text(message["tool_calls"]))
        return "\0".join(parts).encode()

    def probe(self) -> "Chat":
        """Makes the request for only the first tokens of this one's answer, with no stream."""
        fields: dict[str, Any] = json.loads(self.body)  # which keeps a huge number exact
        most = PROBE_TOKENS if self.asks_to_repeat else 1
        for name in [name for name in _TOKEN_LIMITS if name in fields] or ["max_tokens"]:
            given = fields.get(name)
            fields[name] = given if type(given) is int and 0 < given < most else most
        fields = {key: value for key, value in fields.items() if key not in _NOT_IN_A_PROBE}
        probe = Chat(self.head, msgspec.json.encode(fields), fields)
        probe.is_probe, probe.per_call_headers = True, self.per_call_headers
        return probe


def read_chat(head: PostHead, body: bytes) -> Chat:
    """Reads a request. One that cannot be read is still a `Chat`, which bypasses the cache."""
    fields = fields_in(body) if not head.header(b"content-encoding") else {}
    return Chat(head, body, fields if "messages" in fields or "prompt" in fields else {})


def fields_in(body: bytes) -> dict[str, Any]:
    """Parses a JSON object. Anything else has no fields."""
    try:
        fields = orjson.loads(body)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _respelt(body: bytes) -> bytes | None:
    """Writes a body's keyed fields in one spelling. None if servers could read it differently."""
    if len(body) > _MOST_RESPELT:
        return None
    try:
        fields: dict[str, Any] = _DECODER.decode(body.decode())
        for name in UNKEYED_FIELDS:
            if isinstance(fields.get(name), str):  # a server may refuse another type
                del fields[name]
        text: bytes = msgspec.json.encode({name: fields[name] for name in sorted(fields)})
    except (ValueError, RecursionError):
        return None
    # A number may have grown, and a pin's body, which is this text, must have the same key.
    return text if len(text) <= _MOST_RESPELT else None


def _shows(part: bytes, name: bytes, text: bytes) -> bool:
    """Whether a response holds an unkeyed field's text: a short one, where an engine puts it."""
    if text not in part:
        return False
    if len(text) >= _LEAST_TELLING:
        return True
    in_an_id = rb'|"id"\s*:\s*"(?:[^"]*-)?' if name == b"request_id" else b""
    return (
        re.search(rb'(?:"%b"\s*:\s*"%b)%b"' % (name, in_an_id, re.escape(text)), part) is not None
    )


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else orjson.dumps(value).decode()
    except TypeError:  # it is nested too deeply to be a real prompt
        return ""


def _refers_out(content: object) -> bool:
    """Whether a message's content names an image, a file or the like, and does not hold it."""
    pending: list[tuple[str, object]] = [("", content)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, list):  # a video may be a list of its frames' URLs
            pending += [(name, each) for each in value]
        elif isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, str) and _is_a_reference(name, value):
            return True
    return False


def _is_a_reference(name: str, value: str) -> bool:
    if name == "data":
        return value.startswith(_LOCATIONS)
    return name.endswith(_REFERENCES) and not value.startswith("data:")
