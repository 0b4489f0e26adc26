"""Driving a search without Ray or training: scores come from a function of the job."""

from nas_altcalc import load_space
from nas_altcalc.data import open_dataset
from nas_altcalc.training.epoch import Epoch
from nas_altcalc.tuning.proposals import Proposer
from nas_altcalc.tuning.run_folder import begin_run
from nas_altcalc.tuning.searching import StudyDriver


def driver_for(settings, folder, **overrides):
    space = load_space(settings, overrides)
    run = begin_run(folder, space, open_dataset("demo"))
    return StudyDriver(run, Proposer(space), lambda progress: None)


def epochs_of(job, score, count):
    return [
        [Epoch(n, 1.0, 1.0, score(job, n, seed), 1e-3, 0.0, 2.0, 2.0) for seed in job.seeds]
        for n in range(1, count + 1)
    ]


def run_through(driver, score=lambda job, epoch, seed: 0.5):
    jobs = []
    while job := driver.next_job():
        jobs.append(job)
        count = 1
        while driver.on_epochs(job, epochs_of(job, score, count)):
            count += 1
    return jobs
