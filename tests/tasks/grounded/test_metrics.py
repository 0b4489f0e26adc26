import pytest

from nas_altcalc.tasks.captioning.scorer import Scorer
from nas_altcalc.tasks.grounded.classes import classes_of
from nas_altcalc.tasks.grounded.metrics import novel_scores, pointing_scores, robust_scores
from nas_altcalc.tasks.grounded.splits import HeldOut

CLASSES = classes_of([["dog", "puppy"], ["cat"], ["bus"]])


def test_pointing_is_pooled_over_images():
    references = [["Puppies.", "A cat and a dog."], ["A bus."], ["A street with a cat."]]
    scores = pointing_scores([{"dog", "bus"}, {"bus"}, set()], references, CLASSES)
    assert scores == {"Pointing_precision": 2 / 3, "Pointing_recall": 2 / 4}


def test_robust_accuracy_needs_both_classes_of_a_held_out_pair():
    held_out = HeldOut(pairs={"1": [(0, 1), (1, 2)], "2": [(0, 2)], "3": [(0, 1)]})
    captions = ["cats on buses", "a cat and a bus", "a puppy", "a dog and a cat"]
    assert robust_scores(captions, [1, 2, 3, 4], held_out, CLASSES) == {"Robust_accuracy": 1 / 3}


def test_f1_and_the_scores_in_and_out_of_domain():
    held_out = HeldOut(objects={"bus": ["bus", "buses"], "couch": ["couch", "sofa"], "zebra": ["zebra"]})
    captions = ["a bus", "a car", "two buses", "a sofa", "a busy street"]
    references = [["A bus."], ["Buses", "A road"], ["Two cars"], ["A couch."], ["A busy street."]]
    scores = novel_scores(captions, references, held_out, Scorer("rouge").measure)
    assert scores == pytest.approx(
        {"F1": 0.5, "F1_bus": 0.5, "F1_couch": 1, "F1_zebra": 0}
        | {"Out_of_domain_ROUGE_L": ((1 + 0.5) / 2 + 0.5) / 2, "In_domain_ROUGE_L": (0.5 + 1) / 2}
    )
