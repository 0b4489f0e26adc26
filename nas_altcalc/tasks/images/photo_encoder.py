"""A pretrained Hugging Face image model, which turns photographs into region features."""

import inspect
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.tasks.images.photos import EncoderSettings, require_packages

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_GRID = 4
_SIGNATURE_LENGTH = 32
_ADVICE = "Give the name or folder of an image encoder, such as facebook/dinov2-small or microsoft/resnet-50."


class PhotoEncoder:
    def __init__(self, settings: EncoderSettings, device: str | None = None) -> None:
        self._network = _load_network(settings.name)
        try:
            self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            self._network.to(self._device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot use the device `{device}` ({error}). Write cpu, cuda or cuda:N.") from error
        self.settings = settings
        probe = self._encode_test_pattern()
        self.size = probe.shape[1]
        signature = [float(part.sum()) for part in np.array_split(probe.ravel(), _SIGNATURE_LENGTH)]
        self.settings = settings.model_copy(update={"signature": tuple(signature)})

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Turn uint8 [images, side, side, 3] into float16 [images, regions, size]."""
        settings = self.settings
        mean, std = (torch.tensor(values, device=self._device) for values in (settings.mean, settings.std))
        inputs = ((torch.tensor(pixels, device=self._device) / 255 - mean) / std).permute(0, 3, 1, 2)
        can_rescale = "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        options = {"interpolate_pos_encoding": True} if can_rescale else {}
        summary, patches = _summary_and_patches(self._network(pixel_values=inputs, **options).last_hidden_state)
        if settings.grid > patches.shape[-1]:
            raise InputError(
                f"{settings.name} sees a photograph as {patches.shape[-1]} × {patches.shape[-1]} patches, too few for "
                f"a grid of {settings.grid}. Lower --grid, or raise --image-size."
            )
        regions = [summary[:, None]] if settings.summary else []
        if settings.grid:
            regions.append(adaptive_avg_pool2d(patches, settings.grid).flatten(2).mT)
        return torch.cat(regions, 1).half().cpu().numpy()

    def _encode_test_pattern(self) -> np.ndarray:
        """Encode a fixed pattern, which also shows early whether the network can be used at all."""
        side = self.settings.image_size
        rows, columns, colours = np.indices((side, side, 3))
        pattern = (rows * (colours + 1) + columns * (3 - colours)).astype(np.uint8)
        try:
            return self.encode(pattern[None])[0].astype(np.float64)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.settings.name} cannot encode a photograph of {side} pixels square ({error}). "
                "Choose another --image-size or encoder."
            ) from error


def new_encoder(
    name: PathLike | None,
    grid: int | None = None,
    image_size: int | None = None,
    device: str | None = None,
    summary: bool = True,
) -> PhotoEncoder:
    """Load an encoder with the preprocessing that its makers give."""
    require_packages("PIL", "transformers")
    if (grid is not None and grid < 0) or (image_size is not None and image_size < 1):
        raise InputError("--grid cannot be negative, and --image-size must be positive.")
    name = _locate(name or DEFAULT_ENCODER)
    side, mean, std = _preprocessing(name)
    grid = DEFAULT_GRID if grid is None else grid
    settings = EncoderSettings(name=name, image_size=image_size or side, mean=mean, std=std, summary=summary, grid=grid)
    return PhotoEncoder(settings, device)


def matching_encoder(
    name: PathLike,
    size: int,
    regions: int | None,
    grid: int | None = None,
    image_size: int | None = None,
    device: str | None = None,
) -> PhotoEncoder:
    """Load the encoder that is said to have made features [regions, size]. Only the size can be checked.

    By default `regions` gives the grid: 49 is 7 x 7, and 10 is a summary and 3 x 3.
    """
    summary = True
    if grid is None and regions:
        grid = math.isqrt(regions) if regions > 1 else 0
        summary = regions > grid**2
        if regions > grid**2 + 1:
            raise InputError(
                f"The features have {regions} regions, which is no square grid, so {name} cannot imitate them. "
                "Make new features as those were made, and give them to `caption` with --features."
            )
    encoder = new_encoder(name, grid, image_size, device, summary)
    if encoder.size != size:
        raise InputError(
            f"{name} gives features {encoder.size} wide, but those of the data are {size} wide. "
            "Name the encoder that made them."
        )
    return encoder


def recorded_encoder(settings: EncoderSettings, moved_to: PathLike | None, device: str | None) -> PhotoEncoder:
    """Load the encoder that a model's data was prepared with, and check that its weights are the same."""
    require_packages("PIL", "transformers")
    encoder = PhotoEncoder(settings.model_copy(update={"name": _locate(moved_to or settings.name)}), device)
    if not settings.gives_same_features_as(encoder.settings):
        raise InputError(
            f"{encoder.settings.name} does not give the features that {settings.name} gave when the data was "
            "prepared. Give a folder with those weights as --encoder."
        )
    return encoder


def _summary_and_patches(hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Return [images, size] and [images, size, side, side] from a convolutional network's or a transformer's output."""
    if hidden.ndim == 4:
        return hidden.mean((2, 3)), hidden
    side = math.isqrt(hidden.shape[1])
    leading = hidden.shape[1] - side**2  # the class token, and any registers
    patches = hidden[:, leading:].mT.unflatten(2, (side, side))
    summary = hidden[:, 0] if leading else hidden.mean(1)
    return summary, patches


def _locate(name: PathLike) -> str:
    """Return a hub name as it is, and a folder as an absolute path, so that it is found from anywhere."""
    name = os.fspath(name)
    if Path(name).is_dir():
        return str(Path(name).resolve())
    if Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"There is no encoder folder {name}. Say where it is with --encoder.")
    return name


def _preprocessing(name: str) -> tuple[int, Any, Any]:
    """Return the image size, mean and standard deviation that the encoder's makers give."""
    from transformers import ImageProcessingMixin

    with _loading(name):
        config, _ = ImageProcessingMixin.get_image_processor_dict(name)
        size = (config.get("do_center_crop") and config.get("crop_size")) or config["size"]
        side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        if not config.get("do_normalize", True):
            return side, [0, 0, 0], [1, 1, 1]
        mean, std = (np.broadcast_to(config[key], 3).tolist() for key in ("image_mean", "image_std"))
        return side, mean, std


def _load_network(name: str) -> Any:
    from transformers import AutoModel

    with _loading(name):
        network, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    missing = [key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key]
    if missing:
        raise InputError(f"{name} lacks {len(missing)} of its weights, such as {min(missing)}. {_ADVICE}")
    # A detector's queries and a masked autoencoder's shuffled patches would pass for a grid.
    has_no_grid = network.config.is_encoder_decoder or network.config.model_type == "vit_mae"
    network = getattr(network, "vision_model", network)  # CLIP and its kin hold a text model too
    if has_no_grid or "pixel_values" not in inspect.signature(network.forward).parameters:
        raise InputError(f"{name} does not turn a photograph into a grid of features. {_ADVICE}")
    return network.float().eval()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Explain a failure, and hold back transformers' report on the classifier weights that go unused."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    # transformers raises ImportError for a model that needs a further package, such as timm.
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the encoder {name} ({cause:.300}). {_ADVICE}") from error
    finally:
        logging.set_verbosity(verbosity)
