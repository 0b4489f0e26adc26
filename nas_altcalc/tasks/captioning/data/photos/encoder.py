"""A pretrained Hugging Face image model, as a maker of region features."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.data.photos import extra
from nas_altcalc.tasks.captioning.data.photos.recipe import Recipe

DEFAULT_GRID = 4
_SIGNATURE_LENGTH = 32
_ADVICE = "Give the name or folder of an image encoder, such as facebook/dinov2-small or microsoft/resnet-50."


class PhotoEncoder:
    def __init__(self, recipe: Recipe, device: str | None = None) -> None:
        self._network = _load_network(recipe.name)
        self._device = _move(self._network, device)
        self.recipe = recipe
        probe = self._probe()
        self.size = probe.shape[1]
        signature = [float(part.sum()) for part in np.array_split(probe.ravel(), _SIGNATURE_LENGTH)]
        self.recipe = recipe.model_copy(update={"signature": tuple(signature)})

    @classmethod
    def named(
        cls, name: str, *, grid: int | None, image_size: int | None, regions: int | None, device: str | None
    ) -> Self:
        """Without a `grid`, imitates features of `regions` regions where that is a square, or a square and one."""
        extra.require("PIL", "transformers")
        if (grid is not None and grid < 0) or (image_size is not None and image_size < 1):
            raise InputError("--grid cannot be negative, and --image-size must be positive.")
        summary = True
        if grid is None and regions:
            grid = math.isqrt(regions) if regions > 1 else 0
            summary = regions > grid**2
            if regions > grid**2 + 1:
                raise InputError(
                    f"The features have {regions} regions, which is no square grid, so {name} cannot imitate them. "
                    "Make new features as those were made, and give them to `caption` with --features."
                )
        name = _located(name)
        side, mean, std = _preprocessing(name)
        grid = DEFAULT_GRID if grid is None else grid
        return cls(
            Recipe(name=name, image_size=image_size or side, mean=mean, std=std, summary=summary, grid=grid), device
        )

    @classmethod
    def recorded(cls, recipe: Recipe, *, moved_to: str | None, device: str | None) -> Self:
        extra.require("PIL", "transformers")
        encoder = cls(recipe.model_copy(update={"name": _located(moved_to or recipe.name)}), device)
        if not recipe.gives_same_features_as(encoder.recipe):
            raise InputError(
                f"{encoder.recipe.name} does not give the features that {recipe.name} gave when the data was prepared. "
                "Give a folder with those weights as --encoder."
            )
        return encoder

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [images, side, side, 3] to float16 [images, regions, size]."""
        recipe = self.recipe
        mean, std = (torch.tensor(values, device=self._device) for values in (recipe.mean, recipe.std))
        inputs = ((torch.tensor(pixels, device=self._device) / 255 - mean) / std).permute(0, 3, 1, 2)
        can_rescale = "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        options = {"interpolate_pos_encoding": True} if can_rescale else {}
        summary, plane = _summary_and_plane(self._network(pixel_values=inputs, **options).last_hidden_state)
        if recipe.grid > plane.shape[-1]:
            raise InputError(
                f"{recipe.name} sees a photograph as {plane.shape[-1]} × {plane.shape[-1]} patches, too few for a "
                f"grid of {recipe.grid}. Lower --grid, or raise --image-size."
            )
        regions = [summary[:, None]] if recipe.summary else []
        if recipe.grid:
            regions.append(adaptive_avg_pool2d(plane, recipe.grid).flatten(2).mT)
        return torch.cat(regions, 1).half().cpu().numpy()

    def _probe(self) -> np.ndarray:
        """The features of a fixed pattern, which also shows early whether the network can be used at all."""
        rows, columns, colours = np.indices((self.recipe.image_size, self.recipe.image_size, 3))
        pattern = (rows * (colours + 1) + columns * (3 - colours)).astype(np.uint8)
        try:
            return self.encode(pattern[None])[0].astype(np.float64)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.recipe.name} cannot encode a photograph of {self.recipe.image_size} pixels square ({error}). "
                "Choose another --image-size or encoder."
            ) from error


def _summary_and_plane(hidden: Tensor) -> tuple[Tensor, Tensor]:
    """[images, size] and [images, size, side, side], from a convolutional network's or a transformer's output."""
    if hidden.ndim == 4:
        return hidden.mean((2, 3)), hidden
    side = math.isqrt(hidden.shape[1])
    leading = hidden.shape[1] - side**2  # the class token, and any registers
    plane = hidden[:, leading:].mT.unflatten(2, (side, side))
    return (hidden[:, 0] if leading else hidden.mean(1)), plane


def _located(name: str) -> str:
    """A folder as an absolute path, so that it is found from anywhere."""
    if Path(name).is_dir():
        return str(Path(name).resolve())
    if Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"There is no encoder folder {name}. Say where it is with --encoder.")
    return name


def _preprocessing(name: str) -> tuple[int, Any, Any]:
    """The side, mean and deviation that the encoder's makers give."""
    from transformers import ImageProcessingMixin

    with _loading(name):
        settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
        size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings["size"]
        side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        if not settings.get("do_normalize", True):
            return side, [0] * 3, [1] * 3
        mean, std = (np.broadcast_to(settings[key], 3).tolist() for key in ("image_mean", "image_std"))
        return side, mean, std


def _load_network(name: str) -> Any:
    from transformers import AutoModel

    with _loading(name):
        network, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    # A detector's queries and a masked autoencoder's shuffled patches would pass for a grid.
    has_no_grid = network.config.is_encoder_decoder or network.config.model_type == "vit_mae"
    if absent := [key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key]:
        raise InputError(f"{name} lacks {len(absent)} of its weights, such as {min(absent)}. {_ADVICE}")
    network = getattr(network, "vision_model", network)  # CLIP and its kin hold a text model too
    if has_no_grid or "pixel_values" not in inspect.signature(network.forward).parameters:
        raise InputError(f"{name} does not turn a photograph into a grid of features. {_ADVICE}")
    return network.float().eval()


def _move(network: Any, name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        network.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device `{name}` ({error}). Write cpu, cuda or cuda:N.") from error
    return device


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Explains a failure, and holds back transformers' report on the classifier weights that go unused."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the encoder {name} ({cause:.300}). {_ADVICE}") from error
    finally:
        logging.set_verbosity(verbosity)
