"""Calling the Up-Down of ruotianluo/ImageCaptioning.pytorch, from a folder that holds a copy of it."""

import importlib
import sys
from argparse import Namespace
from pathlib import Path
from types import ModuleType

from shapes import Size
from torch import Tensor, nn
from torch.nn import functional as F


class Peer(nn.Module):
    def __init__(self, folder: Path, size: Size) -> None:
        super().__init__()
        sys.path.insert(0, str(folder))
        # Its `models/__init__.py` imports every model, and with them packages that Up-Down does not need.
        package = sys.modules["captioning.models"] = ModuleType("captioning.models")
        package.__path__ = [str(folder / "captioning" / "models")]
        options = Namespace(
            vocab_size=size.words - 1,
            vocab={str(index): f"w{index}" for index in range(1, size.words)},
            input_encoding_size=size.hidden,
            rnn_size=size.hidden,
            att_hid_size=size.attention,
            fc_feat_size=size.features,
            att_feat_size=size.features,
            num_layers=1,
            drop_prob_lm=0.5,
            max_length=20,
        )
        self.model = importlib.import_module("captioning.models.AttModel").UpDownModel(options)
        self.criterion = importlib.import_module("captioning.modules.losses").LanguageModelCriterion()

    def forward(self, features: Tensor, captions: Tensor) -> Tensor:
        labels = F.pad(captions, (1, 1))  # its id 0 is start, end and padding
        counted = F.pad(captions != 0, (1, 0), value=True)
        return self.criterion(self.model(features.mean(1), features, labels[..., :-1], None), labels[..., 1:], counted)

    def beam_search(self, features: Tensor, beam_size: int) -> Tensor:
        options = {"beam_size": beam_size, "sample_n": 1}
        return self.model(features.mean(1), features, None, opt=options, mode="sample")[0]
