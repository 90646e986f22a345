"""Sentences that tell the user which option, setting or command to use, in each front end's own words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_PYTHON_CALLS = {
    **dict.fromkeys(("run", "build", "group", "caption"), "openvoxel.run"),
    "label": "scene.label",
    "list": "scene.objects",
    "scale": "scene.set_scale",
    "update": "scene.update",
    "settings": "openvoxel.settings.Settings",
}


@dataclass(frozen=True)
class FrontEnd:
    """How one kind of user knows the controls."""

    option: Callable[[str, str], str]  # from an argument's name in Python, and a value or ""
    setting: Callable[[str, str], str]  # from a dotted name and a value
    command: Callable[[str], str]


def _argument(name: str, value: str) -> str:
    return f"`{name}={value if value == 'True' else repr(value)}`" if value else f"`{name}`"


PYTHON = FrontEnd(
    option=_argument,
    setting=lambda name, value: f"the setting {name}={value}",
    command=lambda name: f"`{_PYTHON_CALLS[name]}`",
)


class Message(str):
    """A text in Python's words, which another front end can put in its own with :func:`worded`.

    The template names controls as ``{option:force=True}``, ``{setting:build.method=fit}`` and
    ``{command:label}``. Anything else, and above all a user's text, comes in through ``values``.
    """

    template: str
    values: dict[str, Any]

    def __new__(cls, template: str, /, **values: Any) -> Message:
        message = super().__new__(cls, _filled(template, values, PYTHON))
        message.template, message.values = template, values
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Any]]:
        return (self.template,), self.values


def worded(text: str, front_end: FrontEnd) -> str:
    return _filled(text.template, text.values, front_end) if isinstance(text, Message) else text


@dataclass(frozen=True)
class _Control:
    """Words whatever follows the colon of its field."""

    word: Callable[[str], str]

    def __format__(self, spec: str) -> str:
        return self.word(spec)


def _filled(template: str, values: dict[str, Any], front_end: FrontEnd) -> str:
    return template.format(
        option=_Control(lambda spec: front_end.option(*spec.partition("=")[::2])),
        setting=_Control(lambda spec: front_end.setting(*spec.partition("=")[::2])),
        command=_Control(front_end.command),
        **{name: worded(value, front_end) for name, value in values.items()},
    )
