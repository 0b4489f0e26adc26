"""Caption scores on pycocoevalcap's scale, from raw text. Only METEOR, SPICE and the PTB tokeniser need Java.

pycocoevalcap is imported late, because training must run without it.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from nas_altcalc.messages import InputError, did_you_mean, note
from nas_altcalc.tasks.captioning.cider import CiderD
from nas_altcalc.tasks.images.tokenizers import BUILTIN, CHARACTERS, TOKENIZERS, tokenizer_problem
from nas_altcalc.tasks.images.vocabulary import Vocabulary

Scores = dict[str, Any]  # floats under pycocoevalcap's names, then `images` and `tokenizer`
Metrics = str | Iterable[str]  # names, in a list or between commas
Candidates = Sequence[str]  # one for each image
References = Sequence[Sequence[str]]

DEFAULT_METRICS = ("bleu", "rouge", "cider")
_ALIASES = {"rouge_l": "rouge", "rouge-l": "rouge", "cider-d": "cider"}
_PTB = "ptb"
_FEW_IMAGES = 100
_CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_NEWEST_JAVA_FOR_SPICE = 14  # SPICE writes its results through the JavaScript engine that Java 15 dropped


class Scorer:
    """Scores one caption for each image. It checks for Java when it is made, before any caption is decoded."""

    def __init__(self, metrics: Metrics = DEFAULT_METRICS, tokenizer: str | None = None) -> None:
        if tokenizer == _PTB:
            _require_java("--tokenizer ptb")
        elif tokenizer is not None and tokenizer not in TOKENIZERS:
            raise InputError(f"There is no tokeniser `{tokenizer}`. {did_you_mean(tokenizer, [*TOKENIZERS, _PTB])}")
        self._requested, self.tokenizer = tokenizer, tokenizer or BUILTIN.name
        self._data_tokenizer: str | None = None
        self._metrics = _choose_metrics(metrics)

    def default_to(self, vocabulary: Vocabulary) -> None:
        """Score with a data file's tokeniser, unless the user has named one."""
        self._data_tokenizer = vocabulary.tokenizer.name
        self.tokenizer = self._requested or self._data_tokenizer

    def __call__(
        self, candidates: Candidates, references: References, more: Mapping[str, float] | None = None
    ) -> Scores:
        """Check the text and return its scores, followed by `more`, the number of images and the tokeniser."""
        if len(candidates) != len(references) or not references or not all(references):
            raise InputError(
                f"There are {len(candidates)} captions for {len(references)} images. "
                "Give each image one caption and at least one reference."
            )
        if self.tokenizer != self._data_tokenizer:  # `prepare` has judged that one, on all the captions
            problem = tokenizer_problem(self.tokenizer, list(chain.from_iterable(references)), "references")
            # Predictions in words beside references in characters are fine, since `characters` ignores spaces.
            if not problem and self.tokenizer != CHARACTERS.name:
                problem = tokenizer_problem(self.tokenizer, candidates, "predictions")
            if problem:
                raise InputError(problem)
        tokenized = self._tokenize(candidates, references)
        self._warn(*tokenized)
        return {**self._compute(*tokenized), **(more or {}), "images": len(references), "tokenizer": self.tokenizer}

    def measure(self, candidates: Candidates, references: References) -> dict[str, float]:
        """Return the scores alone, with no checks or notes. This is for a subset of the images."""
        return self._compute(*self._tokenize(candidates, references))

    def _tokenize(self, candidates: Candidates, references: References) -> tuple[Candidates, References]:
        def spaced(texts: Sequence[str]) -> list[str]:
            if self.tokenizer == _PTB:
                return ptb_tokenize(texts)
            return [" ".join(TOKENIZERS[self.tokenizer].tokens(text)) for text in texts]

        flat = iter(spaced(list(chain.from_iterable(references))))
        return spaced(candidates), [list(islice(flat, len(texts))) for texts in references]

    def _compute(self, candidates: Candidates, references: References) -> dict[str, float]:
        scores: dict[str, float] = {}
        for metric in self._metrics:
            scores |= _METRICS[metric](candidates, references)
        return scores

    def _warn(self, candidates: Candidates, references: References) -> None:
        empty_candidates, empty_references = candidates.count(""), sum(texts.count("") for texts in references)
        if empty_candidates:
            note(f"Captions without a word, which are scored as they are: {empty_candidates:,}.")
        if empty_references:
            note(f"References without a word, which lower the scores: {empty_references:,}.")
        if "cider" in self._metrics and len(candidates) < _FEW_IMAGES:
            consequence = (
                "it is always 0 for one image. Score more images together."
                if len(candidates) == 1
                else f"on only {len(candidates)} it is noisy and not comparable with published scores."
            )
            note(f"CIDEr weighs words by their rarity among the images scored, so {consequence}")


def _choose_metrics(metrics: Metrics) -> list[str]:
    """Return the metrics to compute. `all` leaves SPICE out where it cannot run, but naming it is then an error."""
    words = (metrics if isinstance(metrics, str) else ",".join(metrics)).lower().split(",")
    named = {_ALIASES.get(word, word) for word in map(str.strip, words)}
    unknown = named - {*_METRICS, "all"}
    if unknown:
        raise InputError(f"There is no metric `{min(unknown)}`. {did_you_mean(min(unknown), [*_METRICS, 'all'])}")
    chosen = [metric for metric in _METRICS if named & {metric, "all"}]
    in_java = [metric.upper() for metric in chosen if metric in ("meteor", "spice")]
    if in_java:
        _require_java(in_java[0])
    obstacle = _spice_obstacle() if "spice" in chosen else None
    if obstacle:
        if "spice" in named:
            raise InputError(obstacle)
        note(f"SPICE is left out. {obstacle}")
        chosen.remove("spice")
    return chosen


def _bleu(candidates: Candidates, references: References) -> dict[str, float]:
    from pycocoevalcap.bleu.bleu import Bleu

    bleus, _ = Bleu(4).compute_score(*_by_image(candidates, references), verbose=0)
    return {f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)}


def _rouge(candidates: Candidates, references: References) -> dict[str, float]:
    from pycocoevalcap.rouge.rouge import Rouge

    return {"ROUGE_L": float(Rouge().compute_score(*_by_image(candidates, references))[0])}


def _by_image(candidates: Candidates, references: References) -> tuple[dict[int, Any], dict[int, Any]]:
    return dict(enumerate(references)), {image: [text] for image, text in enumerate(candidates)}


def _cider(candidates: Candidates, references: References) -> dict[str, float]:
    cider = CiderD([[text.split() for text in texts] for texts in references])
    return {"CIDEr": cider.score([text.split() for text in candidates])}


# pycocoevalcap's Java programs, run so that a failure is an error and never a wrong score.


def _require_java(purpose: str) -> None:
    if shutil.which("java") is None:
        raise InputError(f"{purpose} needs Java, and there is no `java` on the PATH. Install it, or go without.")
    _run_java(["-version"], purpose)  # macOS has a `java` that only offers to install one


def ptb_tokenize(captions: Sequence[str]) -> list[str]:
    """Tokenise with pycocoevalcap's jar. A line break in a caption becomes a space.

    Its own wrapper writes into its package, and lets a line break shift all later captions.
    """
    from pycocoevalcap.tokenizer import ptbtokenizer

    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "".join(" ".join(caption.splitlines()) + "\n" for caption in captions)
    lines = _run_java(command, "The PTB tokeniser", text).stdout.removesuffix("\n").split("\n")
    if len(lines) != len(captions):
        raise InputError(
            f"The PTB tokeniser turned {len(captions):,} captions into {len(lines):,} lines. Use --tokenizer builtin."
        )
    dropped = set(ptbtokenizer.PUNCTUATIONS)
    return [" ".join(token for token in line.rstrip().split(" ") if token not in dropped) for line in lines]


def _meteor(candidates: Candidates, references: References) -> dict[str, float]:
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    try:
        score, _ = scorer.compute_score(*_by_image(candidates, references))
    except (OSError, ValueError) as error:
        scorer.lock.release()  # or its destructor would wait for ever
        scorer.meteor_p.kill()
        output = scorer.meteor_p.communicate()[1].decode(errors="replace")
        raise InputError(f"METEOR failed: {_error_text(output) or error}. It needs Java and 2 GB of memory.") from error
    finally:
        scorer.meteor_p.stdout.close()
        scorer.meteor_p.stderr.close()
    return {"METEOR": float(score)}


def _spice_obstacle() -> str | None:
    """Return why SPICE cannot run here, if so. Constructing pycocoevalcap's scorer would start a download."""
    if not all((_spice_folder() / "lib" / jar).is_file() for jar in _CORENLP_JARS):
        return (
            "SPICE needs Stanford CoreNLP 3.6, which is not installed. "
            "`python -m pycocoevalcap.spice.get_stanford_models` downloads it."
        )
    version = re.search(r'version "(?:1\.)?(\d+)', _run_java(["-version"], "SPICE").stderr)
    if version and int(version[1]) > _NEWEST_JAVA_FOR_SPICE:
        return f"SPICE does not run on Java {version[1]}. Put Java 8 or 11 first on the PATH."
    return None


def _spice(candidates: Candidates, references: References) -> dict[str, float]:
    """Run the jar directly. pycocoevalcap's wrapper writes into its package, and prints to standard output."""
    images = [
        {"image_id": image, "test": text, "refs": list(texts)}
        for image, (text, texts) in enumerate(zip(candidates, references, strict=True))
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, scored = Path(folder, "captions.json"), Path(folder, "scores.json")
        given.write_text(json.dumps(images))
        jar = _spice_folder() / "spice-1.0.jar"
        _run_java(["-Xmx8G", "-jar", str(jar), str(given), "-out", str(scored), "-subset", "-silent"], "SPICE")
        return {"SPICE": fmean(float(image["scores"]["All"]["f"]) for image in json.loads(scored.read_bytes()))}


def _spice_folder() -> Path:
    import pycocoevalcap.spice

    return Path(pycocoevalcap.spice.__file__).parent


def _run_java(arguments: list[str], purpose: str, text: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(["java", *arguments], input=text, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise InputError(f"{purpose} failed in Java: {_error_text(done.stderr or done.stdout)}. Check `java -version`.")
    return done


def _error_text(output: str) -> str:
    """Return Java's message, without its stack trace."""
    return " ".join(line for line in output.splitlines() if not line.startswith("\t"))[-300:].strip(" .")


_METRICS = {"bleu": _bleu, "meteor": _meteor, "rouge": _rouge, "cider": _cider, "spice": _spice}
