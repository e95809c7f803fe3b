"""The installed version, in a module of its own so that it is looked up only when asked for."""

from importlib import metadata

__version__ = metadata.version("jaxpriv")
