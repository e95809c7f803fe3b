"""Does a trained model leak its training data?

`__init__.pyi` lists the public names. Each is imported on first use, so that JAX loads only if needed.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("__version__")  # `from jaxpriv import *` must not replace the importer's own version.
