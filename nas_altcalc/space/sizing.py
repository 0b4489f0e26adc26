"""Making a model as large as another, so that size does not pass for an effect of routing."""

from bisect import bisect_left

from nas_altcalc.space.settings import MAX_SIZE, Config
from nas_altcalc.space.wiring import layer_parameters


def resized(config: Config, parameters: int, vocab_size: int, feature_size: int, *, embedding: bool) -> Config:
    """`config` at the hidden size that comes nearest to `parameters`. With `embedding`, that size keeps pace."""
    sizes = config.architecture

    def at(hidden_size: int) -> Config:
        update = {"hidden_size": hidden_size}
        if embedding:
            embedding_size = round(hidden_size * sizes.embedding_size / sizes.hidden_size)
            update["embedding_size"] = min(max(embedding_size, 1), MAX_SIZE)
        return config.model_copy(update={"architecture": sizes.model_copy(update=update)})

    def excess(hidden_size: int) -> int:
        return layer_parameters(at(hidden_size), vocab_size, feature_size) - parameters

    above = bisect_left(range(MAX_SIZE), 0, lo=2, key=excess)
    return at(min(above - 1, above, key=lambda size: abs(excess(size))))
