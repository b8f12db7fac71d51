"""Finds the installed methods, on first use, through the `sdrx` entry-point group."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
import traceback
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

import pluggy

from sdrx.errors import InputError, unknown, warn
from sdrx.plugin.checks import check_class
from sdrx.plugin.method import Method, option_fields

hookspec = pluggy.HookspecMarker("sdrx")
hookimpl = pluggy.HookimplMarker("sdrx")


class Hooks:
    """The hooks that a plugin module may implement."""

    @hookspec
    def sdrx_methods(self) -> Sequence[type[Method]]:  # type: ignore[empty-body]
        """The method classes that the plugin provides."""


class MethodList(dict[str, str]):
    """A description for each method's name. It prints as a table."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:<{width}}  {text}" for name, text in self.items())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class Registry:
    """The methods of some entry points. One that fails is reported, and the others still load."""

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self._manager = pluggy.PluginManager("sdrx")
        self._manager.add_hookspecs(Hooks)
        self._pending = list(entry_points)
        self._lock = threading.RLock()
        #: For each name, its classes and who provides them.
        self._providers: dict[str, dict[type[Method], str]] = {}
        self.failures: list[str] = []

    def _load(self) -> None:
        """A plugin may look up a method as it is imported, so one that is half imported waits."""
        with self._lock:
            while point := next((p for p in self._pending if not _importing(p.module)), None):
                self._pending.remove(point)
                provider = f"{point.dist.name} ({point.value})" if point.dist else point.value
                try:
                    for cls in self._classes(point.load()):
                        self._providers.setdefault(cls.name, {})[cls] = provider
                except Exception as error:
                    self.failures.append(f"The plugin {provider} failed to load: {error!r}.")
                    warn(self.failures[-1])

    def _classes(self, plugin: object) -> list[type[Method]]:
        self._manager.register(plugin)
        try:
            self._manager.check_pending()
            found = [cls for classes in self._manager.hook.sdrx_methods() for cls in classes]
        finally:
            self._manager.unregister(plugin)
        if not found:
            raise TypeError("it has no sdrx_methods hook, marked @hookimpl, that gives methods")
        for cls in found:
            if not (inspect.isclass(cls) and issubclass(cls, Method) and hasattr(cls, "name")):
                raise TypeError(f"{cls!r} is not a subclass of Method with a name")
        return found

    def find(self, name: str) -> type[Method]:
        """The one class with this name."""
        self._load()
        if name not in self._providers:
            raise InputError(
                " ".join([str(unknown("method", name, self._providers)), *self.failures])
            )
        (cls, *others), providers = self._providers[name], self._providers[name].values()
        if others:
            raise InputError(
                f"The method name {name!r} is taken by {' and by '.join(providers)}. Uninstall "
                "one, or import the class that you mean and pass an instance as method=."
            )
        return cls

    def describe(self) -> MethodList:
        self._load()
        return MethodList(
            (name, " / ".join((cls.__doc__ or "").strip().partition("\n")[0] for cls in classes))
            for name, classes in sorted(self._providers.items())
        )


@functools.cache
def installed() -> Registry:
    """The registry of everything installed. `installed.cache_clear()` makes it look again."""
    return Registry(metadata.entry_points(group="sdrx"))


def _importing(module: str) -> bool:
    """Whether this thread is in the middle of importing the module, or a package above it."""
    frames = (
        frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>"
    )
    return any(f"{module}.".startswith(f"{frame.f_globals.get('__name__')}.") for frame in frames)


def methods() -> MethodList:
    """The installed methods: a mapping from name to description that prints as a table."""
    return installed().describe()


def method(name: str | Method | type[Method], /, **options: Any) -> Method:
    """A method with its options set, accepted wherever a method's name is.

    Parameters
    ----------
    name
        A name from `methods()`, or a method's class or instance.
    **options
        Its options, which `sdrx methods NAME` lists.

    Examples
    --------
    >>> method("sir", slices=8)
    SIR(slices=8)
    """
    return configure(name, options)


def configure(
    name: str | Method | type[Method], options: dict[str, Any], others: Iterable[str] = ()
) -> Method:
    """A method with these options. A wrong one may have been meant as one of `others`."""
    found = installed().find(name) if isinstance(name, str) else name
    cls = type(found) if isinstance(found, Method) else found
    if not (inspect.isclass(cls) and issubclass(cls, Method)):
        raise InputError(f"method must be a name or come from sdrx.method, not {name!r}.")
    check_class(cls)
    known = [field.name for field in option_fields(cls)]
    for option in options:
        if option not in known:
            raise unknown(f"{cls.name} option", option, [*known, *others])
    if isinstance(found, Method):
        return dataclasses.replace(found, **options) if options else found
    return cls(**options)
