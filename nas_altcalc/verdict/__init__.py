"""Whether one model is really better than others. `confirm`, `ablate` and `compare` all take these steps:

    questions.py    A command's options become a Question: the Models that meet (models.py), and a Plan.
    design.py       The question becomes a Design: each model tuned (tuning.py) at each scale, with seeds to test.
    trainings.py    The design's Stages are trained one after another. cost.py adds them up beforehand.
    scores.py       The test split is read, which gives each model's scores [seeds, examples].
    judge.py        The scores become a Verdict (result.py), by the tests of statistics.py.
    words.py        The verdict is put into sentences, and by tables.py into tables.

A *look* is one reading of a run's test split. Its Plan is all that was fixed before it, and looks.py records both the
plan and the verdict. upgrade.py reads the looks of earlier releases, and score_tables.py scores from other programs.
"""
