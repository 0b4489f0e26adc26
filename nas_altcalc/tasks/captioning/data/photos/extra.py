"""The optional packages behind photographs."""

from importlib.util import find_spec

from nas_altcalc.messages import InputError

_PACKAGES = {"PIL": "Pillow", "transformers": "transformers"}


def require(*modules: str) -> None:
    if missing := [_PACKAGES[module] for module in modules if find_spec(module) is None]:
        raise InputError(f"Photographs need {' and '.join(missing)}. Run: pip install pillow transformers")
