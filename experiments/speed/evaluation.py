"""Time beam search beside the peer, CIDEr-D beside pycocoevalcap, and validation's share of an epoch."""

import argparse
import statistics
from pathlib import Path

import torch
from peer import Peer
from pycocoevalcap.cider.cider import Cider
from shapes import SIZES, median_ratio, race, seconds_of

from nas_altcalc import build_model, load_config
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, beam_search
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning.cider import CiderD
from nas_altcalc.tasks.images.tokenizers import tokenize
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.training.trainer import Trainer

IMAGES, BEAM = 1000, 3


@torch.no_grad()
def beam(size_name: str, peer_folder: Path, images: int) -> str:
    """Untrained models never end a caption, so both take all 20 steps and stopping early earns nothing."""
    size = SIZES[size_name]
    ours, peer = build_model(size.config("up_down"), size.words, size.features).eval(), Peer(peer_folder, size).eval()
    runners = {"ours": lambda x: beam_search(ours, Inputs(x), BEAM), "peer": lambda x: peer.beam_search(x, BEAM)}
    times = race(runners, torch.randn(images, size.regions, size.features).split(ROWS_PER_BATCH // BEAM))
    ours_seconds, peer_seconds = sum(times["ours"]), sum(times["peer"])
    return f"beam {BEAM}, {images} images, {size_name}: {ours_seconds:.1f} s, {peer_seconds / ours_seconds:.1f}x peer"


def cider(task: Task) -> str:
    """Scores each validation image's first caption against its others."""
    examples = task.examples("val", fixed_subset(task, "val", None))
    captions = [[tokenize(text) for text in example.references] for example in examples]
    candidates, references = [texts[0] for texts in captions], [texts[1:] for texts in captions]
    results = {image: [" ".join(words)] for image, words in enumerate(candidates)}
    truths = {image: list(map(" ".join, texts)) for image, texts in enumerate(references)}
    ours = CiderD(references)
    runners = {"ours": lambda _: ours.score(candidates), "theirs": lambda _: Cider().compute_score(truths, results)}
    times = race(runners, range(5))
    ratio = median_ratio(times["theirs"], times["ours"])
    return f"CIDEr-D: {1000 * statistics.median(times['ours']):.0f} ms, {ratio:.0f}x pycocoevalcap"


def validation_share(task: Task) -> str:
    trainer = Trainer(load_config({}), task, torch.device("cpu"))
    epoch, images = trainer.run_epoch(), fixed_subset(task, "val", None)

    def validate(model: torch.nn.Module) -> None:
        task.validation_loss(model, images)
        task.scores("val", images, task.predict(model, "val", images))

    seconds = seconds_of(validate, trainer.model)
    return f"validation: {seconds:.1f} s, {seconds / epoch.cpu_seconds:.1%} of an epoch at the default settings"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a prepared data file")
    parser.add_argument("--peer", type=Path, help="a copy of ImageCaptioning.pytorch")
    parser.add_argument("--size", choices=SIZES, default="search")
    parser.add_argument("--images", type=int, default=IMAGES)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if options.peer:
        print(beam(options.size, options.peer, options.images), flush=True)
    if options.data:
        task = open_task(options.data)
        print(cider(task), flush=True)
        print(validation_share(task))


if __name__ == "__main__":
    main()
