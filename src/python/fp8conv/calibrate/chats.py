"""The tokens of one JSON record: a chat, or a piece of text."""

from __future__ import annotations

import warnings
from typing import Any

from fp8conv.calibrate.errors import CalibrationWarning, first_line

_CHAT_KEYS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
_MOST_CHARACTERS_PER_TOKEN = 16


def _message(turn: Any) -> dict[str, Any]:
    """From OpenAI's form, or ShareGPT's."""
    role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    if not isinstance(role, str):
        raise ValueError('a message has no "role" or "from"')
    content = turn.get("content", turn.get("value")) or ""
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "".join(text for text in texts if isinstance(text, str))
    # Exported tables fill absent fields with null, which templates take for present.
    others = {key: value for key, value in turn.items() if value is not None}
    return others | {"role": _ROLES.get(role, role), "content": str(content)}


def _render(turns: list[Any], tools: Any, tokenizer: Any) -> str:
    messages = [_message(turn) for turn in turns]
    if not messages:
        return ""
    problem = "the model has no chat template"
    if tokenizer.chat_template:
        try:
            tools = tools if isinstance(tools, list) and tools else None
            return str(tokenizer.apply_chat_template(messages, tools=tools, tokenize=False))
        except Exception as error:
            problem = f"the chat template refuses some chats ({first_line(error)})"
    warnings.warn(f"{problem}, so they are read as plain text", CalibrationWarning, stacklevel=1)
    return "".join(f"{message['content']}\n\n" for message in messages)


def encode_record(record: Any, tokenizer: Any, most: int) -> list[int]:
    """At most `most` tokens. A record of no known form is a ValueError."""
    fields = record if isinstance(record, dict) else {}
    chats = [record, *(fields.get(key) for key in _CHAT_KEYS)]
    turns = next((chat for chat in chats if isinstance(chat, list)), None)
    if turns is not None:
        text = _render(turns, fields.get("tools"), tokenizer)
    elif "text" in fields and isinstance(fields["text"], str | None):
        text = fields["text"] or ""
        text += (tokenizer.eos_token or "\n\n") if text.strip() else ""
    else:
        raise ValueError('it has no "messages", "conversations" or "text"')
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    text = text[: most * _MOST_CHARACTERS_PER_TOKEN].encode(errors="replace").decode()
    return list(tokenizer.encode(text, add_special_tokens=False)[:most]) if text.strip() else []
