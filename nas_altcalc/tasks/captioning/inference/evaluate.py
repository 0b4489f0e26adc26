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
from nas_altcalc.tasks.captioning.data import Dataset, open_dataset
from nas_altcalc.tasks.captioning.inference.ensembles import Loaded, load_models
from nas_altcalc.tasks.captioning.inference.writing import grounded_words, text_of, write_captions
from nas_altcalc.tasks.captioning.metrics import Metrics, Scorer, Scores
from nas_altcalc.tasks.captioning.metrics.objects import held_out_scores, pointing_scores
from nas_altcalc.tasks.captioning.metrics.scores import with_more
from nas_altcalc.tasks.captioning.model_folder import TrainedOn, marked
from nas_altcalc.tasks.seen import examples_to_leave_out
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
    models = load_models(model, weights, device)
    constraints = models.constraints(constrain, max_constraints)
    dataset = _data_for(models, data)
    scored, files = [Path(dataset.name), split], [file for folder in models.folders for file in folder.files]
    output = check_output(out, "evaluate", [*scored, *files], force=force) if out else None
    references = (
        check_output(references_out, "evaluate", scored, inputs=[*files, out], force=force) if references_out else None
    )
    scorer.default_to(dataset.vocabulary)

    images = replace(dataset.split(split), vocabulary=models.vocabulary)  # the model's ids are its own words
    records = [(folder, folder.trained_on) for folder in models.folders]
    leaked = examples_to_leave_out(records, marked(dataset), split, lambda path: marked(open_dataset(path)))
    indices = np.array([index for index, id_ in enumerate(images.ids) if id_ not in leaked], int)
    ids, truths = [images.ids[index] for index in indices], [images.references[index] for index in indices]
    with flushing_denormals():
        written = list(write_captions(models.predictor, images, indices, beam, constraints))
    if dataset.watch:
        dataset.watch.require_unchanged()
    captions = list(map(text_of, written))
    if output:
        results: list[dict[str, Any]] = [
            {"image_id": id_, "caption": text} for id_, text in zip(ids, captions, strict=True)
        ]
        if models.grounded and images.grounded:
            for image, tokens, result in zip(indices.tolist(), written, results, strict=True):
                result["objects"] = grounded_words(tokens, images.grounded.objects.table.of_image(image))
        output.write_json(results)
    if references:
        references.write_json(_coco_annotations(ids, truths))

    of_objects = held_out_scores(captions, truths, ids, dataset, scorer)
    if models.grounded and dataset.classes:
        pointed = [{token.label for token in tokens if token.label} for tokens in written]
        of_objects = pointing_scores(pointed, truths, dataset.classes) | of_objects
    reads_true_boxes = dataset.true_boxes and (models.grounded or dataset.boxes_as_features)
    scores = with_more(scorer(captions, truths), of_objects)
    scores |= {"left_out": len(leaked)} if leaked else {}
    return scores | ({"boxes": "ground truth"} if reads_true_boxes else {})


def _data_for(models: Loaded, data: PathLike | None) -> Dataset:
    dataset, trained_on = open_dataset(str(data or models.members[0].config.data)), models.trained_on
    _require_same_features(dataset, trained_on)
    if models.grounded:
        dataset.require_boxes()
    if trained_on.classes and dataset.classes and trained_on.classes.labels != dataset.classes.labels:
        raise InputError(f"{dataset.name} has other object classes than the model. Prepare it with the same --classes.")
    return dataset


def _require_same_features(dataset: Dataset, trained_on: TrainedOn) -> None:
    if dataset.feature_size != trained_on.feature_size:
        raise InputError(
            f"{dataset.name} has features of size {dataset.feature_size}, but the model was trained on size "
            f"{trained_on.feature_size}. Give data from the same encoder."
        )
    if dataset.encoder and (ours := trained_on.encoder) and not ours.gives_same_features_as(dataset.encoder):
        raise InputError(
            f"{dataset.name} was encoded otherwise than the model's training data. Prepare it with "
            f"--encoder {ours.name} --grid {ours.grid} --image-size {ours.image_size}."
        )


def _coco_annotations(ids: Sequence[int | str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    pairs = [(id_, text) for id_, texts in zip(ids, references, strict=True) for text in texts]
    return {
        "info": {},  # pycocotools expects these two
        "licenses": [],
        "images": [{"id": id_} for id_ in ids],
        "annotations": [{"id": n, "image_id": id_, "caption": text} for n, (id_, text) in enumerate(pairs, start=1)],
    }
