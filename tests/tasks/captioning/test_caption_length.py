import numpy as np
import pytest

from nas_altcalc import InputError, load_config, train
from nas_altcalc.routing import candidate_key
from nas_altcalc.tasks import open_task
from tests.tasks.captioning.test_leaks import BRIEFLY, prepared

AUTO = {"training.max_words": "auto"}


@pytest.mark.parametrize(("setting", "kept"), [("auto", 45), (16, 16)])
def test_long_captions_are_cut_only_on_request(tmp_path, setting, kept):
    task = open_task(prepared(tmp_path / "data.h5", text="word " * 45))
    model = task.new_model(load_config(BRIEFLY, {"training.max_words": setting}))
    assert next(task.batches(model, [np.arange(1)])).outputs.count_nonzero() == kept


def test_no_preset_cuts_them():
    assert {load_config(name).training.max_words for name in ({}, "up_down", "ntt", "aoanet")} == {"auto"}


def test_captions_past_the_limit_are_refused(tmp_path):
    with pytest.raises(InputError, match="run to 1,001 tokens"):
        train(BRIEFLY, tmp_path / "model", data=prepared(tmp_path / "data.h5", text="word " * 1001), overrides=AUTO)


def test_the_first_default_keeps_its_key_and_its_trainings(tmp_path):
    first = {"training.max_words": 16}
    assert candidate_key(load_config("up_down", first)) == "f2435b4b9aaf" != candidate_key(load_config("up_down"))
    began = train(BRIEFLY, tmp_path, overrides=first)
    assert train(BRIEFLY, tmp_path, overrides=AUTO).epochs == began.epochs
    assert load_config(tmp_path / "config.yaml").training.max_words == 16
