import pytest

from nas_altcalc import confirm, export, load_config
from nas_altcalc.routing import candidate_key
from nas_altcalc.runs import open_run
from nas_altcalc.training.trainer import Trainer
from nas_altcalc.verdict.design import scaled
from tests.pretend_runs import searched
from tests.support import tiny

BRIEFLY = {"seeds": 3, "finalists": 1, "tuning": 0}
FINAL = {"architecture": {"hidden_size": 32}, "training": {"epochs": 8}}


def test_rungs_are_evenly_spaced_from_the_searchs_settings_to_the_final_ones():
    config = load_config(tiny(architecture={"attention_kind": "multi_head", "attention_heads": 4}))
    training = {"epochs": 8, "steps_per_epoch": None, "learning_rate": 1e-3, "dropout": 0.5, "schedule": "step"}
    final = {"architecture": {"hidden_size": 40}, "training": training}
    bottom, middle, top = (scaled(config, final, share, examples=48) for share in (0, 0.5, 1))
    assert (bottom, top) == (config, load_config(config, final))
    halfway = {"epochs": 4, "steps_per_epoch": 6, "learning_rate": 2e-3, "dropout": 0.4, "schedule": "step"}
    assert (middle.architecture.hidden_size, middle.training.model_dump(include=set(training))) == (16, halfway)


def test_the_final_verdict_is_at_the_final_settings_with_sizes_matched_anew(tmp_path, ray, quality):
    quality(lambda config: 0.5 + (0.4 if config.training.epochs == 2 else -0.4) * (config.architecture.channels - 1))
    assert confirm(searched(tmp_path, final=FINAL), **BRIEFLY).verdict == "better"
    verdict = confirm(tmp_path, final=True, seeds=8)
    assert (verdict.verdict, verdict.look, verdict.winner.epochs) == ("worse", 2, 8)
    assert verdict.comparisons[1].parameters == pytest.approx(verdict.winner.parameters, rel=0.03)
    assert verdict.comparisons[0].candidate == candidate_key(export(tmp_path).config)
    exported = export(tmp_path, trial=verdict.winner.number)
    assert verdict.winner.candidate == candidate_key(exported.config)
    assert exported.lines == verdict.lines and "8 epochs" in exported.evidence


@pytest.mark.parametrize(
    ("bottom", "top", "lead"), [(0, 0.8, "grows"), (0.8, 0.8, "holds"), (0.8, 0, "fades"), (0, 0, "open")]
)
def test_a_ladder_says_what_becomes_of_the_lead(tmp_path, ray, quality, bottom, top, lead):
    quality(lambda config: 0.1 + (top if config.training.epochs == 8 else bottom) * (config.architecture.channels - 1))
    verdict = confirm(searched(tmp_path, final=FINAL), ladder=3, **BRIEFLY)
    assert [rung.winner.epochs for rung in verdict.ladder] == [2, 4, 8]
    assert ([trend.lead for trend in verdict.trends], verdict.look) == (
        [lead, "open"],
        1,
    )  # the second is the routing's
    assert any("lead over up_down" in sentence and lead in sentence for sentence in verdict.sentences)
    spent = [1 - row.confidence for row in (verdict.trends[0], *(rung.comparisons[0] for rung in verdict.ladder))]
    assert sum(spent) == pytest.approx(0.04 - 0.016 / 2)  # the two trends share theirs


def test_a_ladder_trains_nothing_that_a_verdict_has_trained(tmp_path, ray, quality):
    confirm(searched(tmp_path, final=FINAL), **BRIEFLY)
    confirm(tmp_path, final=True, seeds=3)
    ray.jobs = []
    confirm(tmp_path, ladder=3)
    assert {job.until for job in ray.jobs} == {4}


def test_one_long_training_yields_the_shorter_ones(tmp_path, monkeypatch):
    training = {"epochs": 3, "steps_per_epoch": 1, "schedule": "cooldown", "validation_images": 2, "max_words": 2}
    space = {"architecture": {}, "routing": {"language": "from_attention"}, "training": training}
    space |= {"final": {"training": {"epochs": 7}}, "resources": {"executor": "in_process"}}
    run, trained, run_epoch = searched(tmp_path, **space), [], Trainer.run_epoch
    monkeypatch.setattr(Trainer, "run_epoch", lambda trainer: trained.append(trainer) or run_epoch(trainer))
    monkeypatch.setattr("nas_altcalc.verdict.design.MORE_COMPUTE", 1000)
    cost = confirm(run, ladder=3, dry_run=True, **BRIEFLY)
    verdict = confirm(run, ladder=3, **BRIEFLY)
    assert [rung.winner.epochs for rung in verdict.ladder] == [3, 5, 7]
    assert len(trained) == cost.epochs == 2 * 3 * (7 + 1 + 1)
    assert not list(run.glob("checkpoints/*"))

    alone = Trainer(trained[-1].config, trained[-1].task, trained[-1].device)
    losses = [run_epoch(alone).val_loss for _ in range(7)]
    reference = verdict.comparisons[0]
    branched = open_run(run).ledger.epochs(f"{reference.candidate}-{reference.seeds[-1]}")
    assert [epoch.val_loss for epoch in branched] == losses
