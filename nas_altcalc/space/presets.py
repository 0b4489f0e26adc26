"""Published models, with their published sizes and training recipes."""

from typing import Any, Literal

PresetName = Literal["up_down", "nttud_v1", "nttud_v2"]

_RECIPE = {
    "epochs": 30,
    "batch_size": 100,
    "learning_rate": 5e-4,
    "schedule": "step",
    "dropout": 0.5,
    "clip_norm": None,
    "clip_value": 0.1,
    "scheduled_sampling": {"increase": 0.05, "every": 5, "limit": 0.25},
}


def _up_down_family(channels: int, joint_lstm: bool, attention: str, language: str) -> dict[str, Any]:
    return {
        "architecture": {
            "channels": channels,
            "joint_lstm": joint_lstm,
            "hidden_size": 1000,
            "embedding_size": 1000,
            "attention_size": 512,
        },
        "routing": {"attention": attention, "language": language},
        "training": _RECIPE,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "up_down": _up_down_family(1, False, attention="per_channel", language="per_channel"),
    "nttud_v1": _up_down_family(2, True, attention="merged", language="circular"),
    "nttud_v2": _up_down_family(3, False, attention="merged", language="merged"),
}
