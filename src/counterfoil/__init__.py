"""The runtime for tool calls that knows whether they happened.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that
importing the package costs almost nothing.
"""


def _attach() -> None:
    """Even reading that file waits, since a client's hook starts this package at each tool call."""
    import lazy_loader

    names = ("__getattr__", "__dir__", "__all__")
    globals().update(zip(names, lazy_loader.attach_stub(__name__, __file__), strict=True))


def __getattr__(name: str) -> object:
    _attach()
    return globals()[name] if name in globals() else globals()["__getattr__"](name)


def __dir__() -> list[str]:
    _attach()
    return list(globals()["__dir__"]())
