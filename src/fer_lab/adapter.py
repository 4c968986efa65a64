"""Gives a duck-typed plug-in the optional members that its interface declares.

This is the only module that probes an object for a member. All other code reads declared members.
"""

import inspect
from typing import Any, cast

from fer_lab.errors import ConfigError

_ABSENT = object()


def _has_member(instance: object, name: str) -> bool:
    """Unlike `hasattr`, this is true for a property that raises AttributeError."""
    return inspect.getattr_static(instance, name, _ABSENT) is not _ABSENT


class _Adapter:
    """Reads each member from `plug_in` if it has one, and otherwise from `interface`."""

    def __init__(self, plug_in: Any, interface: type) -> None:
        self._plug_in = plug_in
        self._interface = interface

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(self._plug_in, name)
        except AttributeError:
            if _has_member(self._plug_in, name) or not _has_member(self._interface, name):
                raise
        default = inspect.getattr_static(self._interface, name)
        is_descriptor = isinstance(default, property) or inspect.isfunction(default)
        return default.__get__(self) if is_descriptor else default

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._plug_in(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return bool(self._plug_in == unwrap_plug_in(other))

    def __hash__(self) -> int:
        return hash(self._plug_in)

    def __repr__(self) -> str:
        return repr(self._plug_in)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Adapter, (self._plug_in, self._interface)


def adapt_plug_in(plug_in: object, interface: type) -> Any:
    """Return an object with every member of `interface`.

    Args:
        plug_in: Any object. One that has every member is returned unchanged.
        interface: An abstract base class. Its abstract members are required, and its other
            members are the defaults.

    Raises:
        ConfigError: `plug_in` lacks a required member.
    """
    members = [name for name in dir(interface) if not name.startswith("_")]
    if isinstance(plug_in, _Adapter) or all(_has_member(plug_in, name) for name in members):
        return plug_in
    required = cast(Any, interface).__abstractmethods__
    if missing := sorted(name for name in required if not hasattr(plug_in, name)):
        raise ConfigError(f"{type(plug_in).__qualname__} lacks {', '.join(missing)}.")
    return _Adapter(plug_in, interface)


def unwrap_plug_in(component: object) -> Any:
    """Return the object that `adapt_plug_in` was given, for reading its class or its fields."""
    return component._plug_in if isinstance(component, _Adapter) else component
