"""Scoring a captioner on a split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nas_altcalc.files import PathLike, Paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq.decoding import check_beam
from nas_altcalc.tasks.captioning.captioner import Captioners, marked
from nas_altcalc.tasks.captioning.dataset import Dataset
from nas_altcalc.tasks.captioning.decoding import caption_text, decode_split, grounded_words
from nas_altcalc.tasks.captioning.scorer import Metrics, Scorer, Scores
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.grounded.metrics import held_out_scores, pointing_scores
from nas_altcalc.tasks.splits import examples_to_leave_out
from nas_altcalc.training.runtime import flushing_denormals


def evaluate_captions(
    model: Paths,
    split: str,
    beam: int,
    weights: Sequence[float] | None,
    constrain: str | None,
    max_constraints: int,
    data: PathLike | None,
    out: PathLike | None,
    references_out: PathLike | None,
    metrics: Metrics,
    tokenizer: str | None,
    device: str | None,
    force: bool,
) -> Scores:
    check_beam(beam)
    scorer = Scorer(metrics, tokenizer)
    models = Captioners(model, weights, device)
    constraints = models.constraints(constrain, max_constraints)
    dataset = open_dataset(str(data or models.first.config.data))
    _require_compatible(dataset, models)
    scorer.default_to(dataset.vocabulary)
    sources = [Path(dataset.name), split]
    results_file = check_output(out, "evaluate", [*sources, *models.files], force=force) if out else None
    references_file = None
    if references_out:
        references_file = check_output(references_out, "evaluate", sources, inputs=[*models.files, out], force=force)

    images = replace(dataset.split(split), vocabulary=models.vocabulary)  # the data may number its words otherwise
    records = [(folder, folder.trained_on) for folder in models.folders]
    leaked = examples_to_leave_out(records, marked(dataset), split, lambda path: marked(open_dataset(path)))
    indices = np.array([index for index, id_ in enumerate(images.ids) if id_ not in leaked], int)
    ids, references = [images.ids[index] for index in indices], [images.references[index] for index in indices]
    with flushing_denormals():
        decoded = list(decode_split(models.predictor, images, indices, beam, constraints))
    if dataset.watch:
        dataset.watch.require_unchanged()
    captions = [caption_text(tokens, models.vocabulary) for tokens in decoded]

    if results_file:
        results = []
        for index, id_, text, tokens in zip(indices.tolist(), ids, captions, decoded, strict=True):
            result: dict[str, Any] = {"image_id": id_, "caption": text}
            if models.grounding and images.grounded:
                result["objects"] = grounded_words(tokens, images.grounded.proposals.table.of_image(index))
            results.append(result)
        results_file.write_json(results)
    if references_file:
        references_file.write_json(_coco_annotations(ids, references))

    object_scores = held_out_scores(captions, references, ids, dataset.held_out, dataset.classes, scorer.measure)
    if models.grounding and dataset.classes:
        pointed = [{token.label for token in tokens if token.label} for tokens in decoded]
        object_scores = pointing_scores(pointed, references, dataset.classes) | object_scores
    scores = scorer(captions, references, object_scores)
    if leaked:
        scores["left_out"] = len(leaked)
    if dataset.true_boxes and (models.grounding or dataset.boxes_as_features):
        scores["boxes"] = "ground truth"
    return scores


def _require_compatible(dataset: Dataset, models: Captioners) -> None:
    models.trained_on.require_feature_size(dataset.feature_size, dataset.name)
    encoder, classes = models.trained_on.encoder, models.trained_on.classes
    if encoder and dataset.encoder and not encoder.gives_same_features_as(dataset.encoder):
        raise InputError(
            f"{dataset.name} was encoded otherwise than the model's training data. Prepare it with "
            f"--encoder {encoder.name} --grid {encoder.grid} --image-size {encoder.image_size}."
        )
    if models.grounding:
        dataset.require_boxes()
    if classes and dataset.classes and classes.labels != dataset.classes.labels:
        raise InputError(f"{dataset.name} has other object classes than the model. Prepare it with the same --classes.")


def _coco_annotations(ids: Sequence[int | str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    pairs = [(id_, text) for id_, texts in zip(ids, references, strict=True) for text in texts]
    return {
        "info": {},  # pycocotools expects this and `licenses`
        "licenses": [],
        "images": [{"id": id_} for id_ in ids],
        "annotations": [{"id": n, "image_id": id_, "caption": text} for n, (id_, text) in enumerate(pairs, start=1)],
    }
