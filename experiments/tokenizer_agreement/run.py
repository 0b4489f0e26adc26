"""How often the built-in tokeniser splits a caption exactly as pycocoevalcap's Java one does.

usage: python run.py CAPTION_FILE...
"""

import json
import sys
from pathlib import Path

from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from nas_altcalc.tasks.images.caption_files import read_captions
from nas_altcalc.tasks.images.tokenizers import tokenize


def agreement(path: Path) -> dict[str, int]:
    texts = [caption.text for image in read_captions([path]) for caption in image.captions]
    # A line break would shift the Java tokeniser's later lines.
    theirs = PTBTokenizer().tokenize({n: [{"caption": " ".join(text.splitlines())}] for n, text in enumerate(texts)})
    same = sum(" ".join(tokenize(text)) == theirs[n][0] for n, text in enumerate(texts))
    return {"captions": len(texts), "same": same}


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print(json.dumps({Path(name).name: agreement(Path(name)) for name in sys.argv[1:]}, indent=2))
