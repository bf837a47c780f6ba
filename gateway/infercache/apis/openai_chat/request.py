"""Reads a chat or text completion request: its prompt, and whether its answer can repeat."""

import json
from typing import Any, Final

import orjson

from infercache.apis.post import Post, PostHead
from infercache.files.json_keys import unique_keys
from infercache.protocol.outcome import Reason

UNKEYED_FIELDS: Final = ("prompt_cache_key", "request_id", "safety_identifier", "user")
"""They say who asks, and cannot change the answer. Every other field is keyed."""
PROBE_TOKENS: Final = 8
_TOKEN_LIMITS: Final = ("max_tokens", "max_completion_tokens", "n_predict", "max_new_tokens")
_NOT_IN_A_PROBE: Final = ("stream", "stream_options", "min_tokens", "min_new_tokens")
_OF_THE_SERVERS_STATE: Final = ("kv_transfer_params", "store", "web_search_options")
_REFERENCES: Final = ("url", "image", "video", "path", "file_id", "uuid")
"""The ends of the names by which a part of a message points at something outside the request."""
_RANDOM_SEED: Final = 0xFFFFFFFF
"""llama.cpp's way to write -1."""
_MOST_RESPELT: Final = 1 << 20
"""A longer body is keyed by its bytes, as parsing it again would hold up the event loop."""
_DECODER: Final = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER: Final = json.JSONEncoder(separators=(",", ":"))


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

    def unkeyed_values(self) -> list[bytes]:
        """The text of each unkeyed field that the keyed ones do not hold too."""
        given = [self.fields.get(name) for name in UNKEYED_FIELDS]
        texts = [orjson.dumps(each).strip(b'"') for each in given if each is not None]
        return [text for text in texts if text not in self.keyed()]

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
        probe = Chat(self.head, _ENCODER.encode(fields).encode(), fields)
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
        text: str = _ENCODER.encode({name: fields[name] for name in sorted(fields)})
    except (ValueError, RecursionError):
        return None
    return text.encode()


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else orjson.dumps(value).decode()
    except TypeError:  # it is nested too deeply to be a real prompt
        return ""


def _refers_out(content: object) -> bool:
    """Whether a message's content names an image, a file or the like, and does not hold it."""
    pending = [content]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for name, inner in value.items():
                if not isinstance(inner, str):
                    pending.append(inner)
                elif name.endswith(_REFERENCES) and not inner.startswith("data:"):
                    return True
    return False
