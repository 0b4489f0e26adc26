"""Taking the user's registered classes to the workers, which have run no registration."""

import pickle
import sys

from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import Registered, adopt, own_entries
from nas_altcalc.routing.source_hash import package_of


def pack_own_code() -> dict[str, bytes]:
    """By what each is called in a message."""
    return {f"{entry.kind} `{entry.name}`": _pickled(entry) for entry in own_entries()}


def _pickled(entry: Registered) -> bytes:
    """With the code of its whole package that it uses, so that a node needs no copy, and cannot run an older one."""
    from ray import cloudpickle

    assert entry.source_hash  # once computed it travels too, as a worker has no source to hash
    package = sys.modules.get(package_of(entry.module))
    by_value = package is not None and package.__name__ != "nas_altcalc"
    if by_value:
        cloudpickle.register_pickle_by_value(package)
    try:
        return cloudpickle.dumps(entry)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The {entry.kind} `{entry.name}` cannot be sent to Ray's workers: {error}. "
            "Keep that out of its class and of the globals it uses, or set `resources.executor: in_process`."
        ) from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(package)


def unpack_own_code(packed: dict[str, bytes]) -> None:
    """`packed` comes from the search's driver, as all of a job does, and never from a file."""
    for name, content in packed.items():
        try:
            adopt(pickle.loads(content))
        except ImportError as error:
            raise InputError(f"It lacks `{error.name}`, which the {name} imports. Install that there.") from error
