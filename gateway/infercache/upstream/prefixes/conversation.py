"""Builds the refreshes of a chat route, which are short conversations.

An engine caches a system prompt together with its frame: the model, tools, salt and whatever else
its chat template reads. So a refresh repeats the frame of a real call.
"""

from collections.abc import Mapping
from typing import Any

import orjson

from infercache.config.prefixes import Prompt
from infercache.upstream.http_request import HttpRequest

_FRAME_FIELDS = (
    *("model", "lora", "lora_path"),
    *("cache_salt", "extra_key"),
    *("tools", "tool_choice", "functions", "function_call"),
    *("chat_template", "chat_template_kwargs", "add_special_tokens", "reasoning_effort"),
)
_LONGEST_FRAME = 256 << 10
_USER_TURN = {"role": "user", "content": "Hi"}


def frame_of(target: str, role: str, fields: Mapping[str, Any]) -> bytes:
    """Writes the frame of a call whose system prompt has this role. Empty if it cannot be kept."""
    path = target.partition("?")[0]  # the query may hold the caller's credentials
    given = {name: fields[name] for name in _FRAME_FIELDS if fields.get(name) is not None}
    try:
        frame = orjson.dumps([path, role, given])
    except TypeError:  # it is nested too deeply to be a real schema
        return b""
    return frame if len(frame) <= _LONGEST_FRAME else b""


def refresh_conversation(prefix: Prompt, frame: bytes) -> HttpRequest:
    """Builds the call that has an engine read a system prompt in a frame, and say one token."""
    path, role, fields = orjson.loads(frame)
    # The limit on a learned prefix's length may have cut its last character.
    system = {"role": role, "content": prefix.data.decode(errors="ignore")}
    body = orjson.dumps(fields | {"messages": [system, _USER_TURN], "max_tokens": 1})
    return HttpRequest("POST", path, [(b"content-type", b"application/json")], body)
