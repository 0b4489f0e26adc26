"""A captioner: a model with an encoder of regions, and perhaps the grounded head."""

from nas_altcalc.migrations import FIRST_MAX_WORDS
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import COCO_CLASSES
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.whole import new_seq2seq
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
    return new_seq2seq(config, vocab_size, encoder, most_words)
