"""Published models, with their published sizes and training recipes."""

from typing import Any, Literal

PresetName = Literal["up_down", "nttud_v1", "nttud_v2", "nbt", "ntt", "aoanet", "transformer"]

_RECIPE: dict[str, Any] = {
    "epochs": 30,
    "batch_size": 100,
    "learning_rate": 5e-4,
    "schedule": "step",
    "dropout": 0.5,
    "output_dropout": "paper",
    "clip_norm": None,
    "clip_value": 0.1,
    "scheduled_sampling": {"increase": 0.05, "every": 5, "limit": 0.25},
}


def _sizes(hidden: int, embedding: int) -> dict[str, int]:
    return {"hidden_size": hidden, "embedding_size": embedding, "attention_size": 512}


def _up_down_family(channels: int, joint_lstm: bool, attention: str, language: str) -> dict[str, Any]:
    return {
        "architecture": {"channels": channels, "joint_lstm": joint_lstm} | _sizes(1000, 1000),
        "routing": {"attention": attention, "language": language},
        "training": _RECIPE,
    }


def _grounded_family(channels: int, joint_lstm: bool, language: str) -> dict[str, Any]:
    architecture = {"channels": channels, "joint_lstm": joint_lstm, "feedback": False, "head": "grounded"}
    training = {"epochs": 50, "clip_norm": 0.1, "clip_value": None, "scheduled_sampling": 0}
    return {
        "architecture": architecture | _sizes(1024, 512),
        "routing": {"attention": "per_channel", "language": language},
        "training": _RECIPE | training,
    }


def _aoanet() -> dict[str, Any]:
    architecture = {"decoder": "single", "context": "aoa", "attention_kind": "multi_head", "refiner": "aoa"}
    sampling = _RECIPE["scheduled_sampling"] | {"limit": 0.5}
    training = {"batch_size": 10, "learning_rate": 2e-4, "label_smoothing": 0.2, "scheduled_sampling": sampling}
    return {
        "architecture": architecture | _sizes(1024, 1024),
        "routing": {"attention": "per_channel"},
        "training": _RECIPE | training,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "up_down": _up_down_family(1, False, attention="per_channel", language="per_channel"),
    "nttud_v1": _up_down_family(2, True, attention="merged", language="circular"),
    "nttud_v2": _up_down_family(3, False, attention="merged", language="merged"),
    "nbt": _grounded_family(1, False, language="per_channel"),
    "ntt": _grounded_family(2, True, language="from_attention"),
    "aoanet": _aoanet(),
    "transformer": {  # the decoder of Vaswani et al.'s base model
        "architecture": {"decoder": "transformer", "layers": 6} | _sizes(512, 512),
        "routing": {},
        "training": {"epochs": 15, "batch_size": 10, "learning_rate": 5e-4, "dropout": 0.1, "label_smoothing": 0.1},
    },
}
