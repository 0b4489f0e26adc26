"""The Java programs that come with pycocoevalcap, run so that a failure is an error and never a wrong score."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from nas_altcalc.messages import InputError

_CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_NEWEST_JAVA_FOR_SPICE = 14  # SPICE writes its results through the JavaScript engine that Java 15 dropped


def require_java(purpose: str) -> None:
    if shutil.which("java") is None:
        raise InputError(f"{purpose} needs Java, and there is no `java` on the PATH. Install it, or go without.")
    _run(["-version"], purpose)  # macOS has a `java` that only offers to install one


def ptb_tokenize(captions: Sequence[str]) -> list[str]:
    """As pycocoevalcap's wrapper, which writes into its own folder and lets a line break shift all later captions."""
    from pycocoevalcap.tokenizer import ptbtokenizer

    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "".join(" ".join(caption.splitlines()) + "\n" for caption in captions)
    lines = _run(command, "The PTB tokeniser", text).stdout.removesuffix("\n").split("\n")
    if len(lines) != len(captions):
        raise InputError(
            f"The PTB tokeniser turned {len(captions):,} captions into {len(lines):,} lines. Use --tokenizer builtin."
        )
    dropped = set(ptbtokenizer.PUNCTUATIONS)
    return [" ".join(token for token in line.rstrip().split(" ") if token not in dropped) for line in lines]


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    try:
        score, _ = scorer.compute_score(dict(enumerate(references)), {i: [text] for i, text in enumerate(candidates)})
    except (OSError, ValueError) as error:
        scorer.lock.release()  # or its destructor would wait for ever
        scorer.meteor_p.kill()
        output = scorer.meteor_p.communicate()[1].decode(errors="replace")
        raise InputError(f"METEOR failed: {_gist(output) or error}. It needs Java and 2 GB of memory.") from error
    finally:
        scorer.meteor_p.stdout.close()
        scorer.meteor_p.stderr.close()
    return float(score)


def spice_obstacle() -> str | None:
    """Why SPICE cannot run here, if so. Constructing pycocoevalcap's scorer would start a download."""
    if not all((_spice_folder() / "lib" / jar).is_file() for jar in _CORENLP_JARS):
        return (
            "SPICE needs Stanford CoreNLP 3.6, which is not installed. "
            "`python -m pycocoevalcap.spice.get_stanford_models` downloads it."
        )
    version = re.search(r'version "(?:1\.)?(\d+)', _run(["-version"], "SPICE").stderr)
    if version and int(version[1]) > _NEWEST_JAVA_FOR_SPICE:
        return f"SPICE does not run on Java {version[1]}. Put Java 8 or 11 first on the PATH."
    return None


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """As pycocoevalcap's wrapper, which writes into its own folder and prints to standard output."""
    images = [
        {"image_id": image, "test": text, "refs": list(texts)}
        for image, (text, texts) in enumerate(zip(candidates, references, strict=True))
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, scored = Path(folder, "captions.json"), Path(folder, "scores.json")
        given.write_text(json.dumps(images))
        jar = _spice_folder() / "spice-1.0.jar"
        _run(["-Xmx8G", "-jar", str(jar), str(given), "-out", str(scored), "-subset", "-silent"], "SPICE")
        return fmean(float(image["scores"]["All"]["f"]) for image in json.loads(scored.read_bytes()))


def _spice_folder() -> Path:
    import pycocoevalcap.spice

    return Path(pycocoevalcap.spice.__file__).parent


def _run(arguments: list[str], purpose: str, text: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(["java", *arguments], input=text, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise InputError(f"{purpose} failed in Java: {_gist(done.stderr or done.stdout)}. Check `java -version`.")
    return done


def _gist(output: str) -> str:
    """Java's message, without its stack trace."""
    return " ".join(line for line in output.splitlines() if not line.startswith("\t"))[-300:].strip(" .")
