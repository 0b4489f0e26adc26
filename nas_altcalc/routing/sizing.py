"""Making a model as large as another, so that size does not pass for an effect of routing."""

from bisect import bisect_left

from nas_altcalc.routing.config import Config
from nas_altcalc.routing.fields import MAX_SIZE
from nas_altcalc.routing.parts import DataSizes, parts_of
from nas_altcalc.routing.wiring import layer_parameters


def resized(config: Config, parameters: int, data: DataSizes, *, embedding: bool) -> Config:
    """`config` at the hidden size that comes nearest to `parameters`. With `embedding`, that size keeps pace."""
    sizes = config.architecture
    heads = parts_of(sizes).size_step
    allowed = range(heads, MAX_SIZE + 1, heads)

    def at(hidden_size: int) -> Config:
        update = {"hidden_size": hidden_size}
        if embedding:
            embedding_size = round(hidden_size * sizes.embedding_size / sizes.hidden_size)
            update["embedding_size"] = min(max(embedding_size, 1), MAX_SIZE)
        return config.model_copy(update={"architecture": sizes.model_copy(update=update)})

    def excess(hidden_size: int) -> int:
        return layer_parameters(at(hidden_size), data) - parameters

    above = bisect_left(allowed, 0, lo=1, hi=len(allowed) - 1, key=excess)
    return at(min(allowed[above - 1 : above + 1], key=lambda size: abs(excess(size))))
