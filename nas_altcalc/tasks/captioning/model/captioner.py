"""A captioner: a model with an encoder of regions, and perhaps the grounded head."""

from nas_altcalc.errors import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.config import FIRST_MAX_WORDS
from nas_altcalc.routing.parts import COCO_CLASSES
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.routed import RoutedModel
from nas_altcalc.space import ConfigSource, load_config
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.model.grounded import GroundedModel


def captioner(
    config: Config,
    vocab_size: int,
    feature_size: int,
    classes: Classes | None = None,
    usual_words: int = FIRST_MAX_WORDS,
) -> Seq2Seq:
    """`classes` are read by the grounded head alone, which without them has 80 nameless ones.

    `usual_words` is the data's value for `max_words: auto`.
    """
    most_words = usual_words if config.training.max_words == "auto" else config.training.max_words
    encoder = VectorEncoder(config, feature_size)
    if config.architecture.head == "grounded":
        return GroundedModel(config, vocab_size, encoder, most_words, classes or Classes.numbered(COCO_CLASSES))
    return RoutedModel(config, vocab_size, encoder, most_words)


def build_model(config: ConfigSource, vocab_size: int, feature_size: int) -> Seq2Seq:
    """A new captioner from a training config: a path, a mapping or a preset's name. It needs no data.

    `vocab_size` counts the four special tokens.
    """
    if vocab_size < 5 or feature_size < 1:
        raise InputError("`vocab_size` must be at least 5, with the special tokens, and `feature_size` at least 1.")
    model = captioner(load_config(config), vocab_size, feature_size)
    model.core.compiles = True
    return model
