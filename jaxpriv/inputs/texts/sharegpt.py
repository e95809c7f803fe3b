"""Messages in ShareGPT's form, which have `from` and `value` in place of `role` and `content`.

Trainers read it in two ways. LLaMA-Factory, Axolotl and Unsloth turn `human` and `gpt` into `user` and `assistant`.
TRL renames only the keys, so its chat template is given the speakers' names as they stand.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jaxpriv.errors import InputError
from jaxpriv.inputs.json_values import parse_json

_KEYS = {"from": "role", "value": "content"}
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bard": "assistant",
    "bing": "assistant",
    "function_call": "assistant",
    "observation": "tool",
}


def is_sharegpt(message: Mapping[str, Any]) -> bool:
    """Whether a message, whose keys are in lower case, is in that form."""
    return message.get("role") is None and isinstance(message.get("from"), str) and "value" in message


def with_usual_keys(message: Mapping[str, Any]) -> dict[str, Any]:
    """A ShareGPT message as TRL reads it."""
    others = {key: value for key, value in message.items() if key not in _KEYS}
    return others | {usual: message[key] for key, usual in _KEYS.items()}


def with_usual_role(message: Mapping[str, Any]) -> dict[str, Any]:
    """A ShareGPT message as the other trainers read it.

    >>> with_usual_role({"from": "gpt", "value": "Hello"})
    {'role': 'assistant', 'content': 'Hello'}
    """
    speaker = message["from"].strip().lower()
    turn = with_usual_keys(message) | {"role": usual_role(speaker)}
    calls = _tool_calls(turn["content"]) if speaker == "function_call" else []
    return turn | {"content": "", "tool_calls": calls} if calls else turn


def usual_role(speaker: str) -> str:
    """The role that chat templates know for one of ShareGPT's speakers."""
    return _ROLES.get(speaker.strip().lower(), speaker)


def _tool_calls(value: Any) -> list[dict[str, Any]]:
    """LLaMA-Factory keeps a call, or a list of calls, as JSON in the `value`. Anything else is left as text."""
    with suppress(InputError):
        parsed = parse_json(value) if isinstance(value, str) else None
        calls = parsed if isinstance(parsed, list) else [parsed]
        if all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls):
            return [{"type": "function", "function": call} for call in calls]
    return []
