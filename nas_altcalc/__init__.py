"""Search the ways of routing hidden and cell states between a captioning decoder's LSTMs.

The names in `__init__.pyi` are the public interface; everything in the submodules may change. Each is imported when
first used, so that reading a space needs no torch, and training needs no Ray.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
