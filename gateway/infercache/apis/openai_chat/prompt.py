"""Finds the system prompt of a chat call, which is the part that can be kept warm."""

from typing import Final

import xxhash

from infercache.apis.openai_chat.request import Chat
from infercache.config.prefixes import Prompt
from infercache.upstream.prefixes.conversation import frame_of

_SYSTEM_ROLES: Final = ("system", "developer")


def prompt_of(chat: Chat) -> Prompt | None:
    """Returns a call's prompt, whose `data` is empty unless a system message comes first."""
    if not chat.fields:
        return None
    messages, whole = chat.messages, chat.routing_text()
    role = messages[0].get("role") if messages else None
    if role not in _SYSTEM_ROLES:
        return Prompt(b"", True, whole)
    question = next((each for each in messages if each.get("role") not in _SYSTEM_ROLES), {})
    return Prompt(
        _leading_text(messages[0].get("content")),
        True,
        whole,
        frame_of(chat.head.target, str(role), chat.fields),
        xxhash.xxh3_64_intdigest(_leading_text(question.get("content"))),
    )


def _leading_text(content: object) -> bytes:
    """Returns a message's text or, if it has parts, the text of the first."""
    if isinstance(content, list) and content and isinstance(content[0], dict):
        content = content[0].get("text")
    return content.encode() if isinstance(content, str) else b""
