"""Whether one model is really better than others. Each step is a function from frozen values to frozen values.

    questions.py    confirm | compare | ablate -> a question: its models (models.py), and all that a look fixes
    design.py       question -> stages of trainings: each model tuned (tuning.py) at each scale, then tested
    surface.py      the scores of tuning -> the best recipe, and the luck of that choice
    stages.py       stages -> requests for an executor, or (cost.py) their sum
    scores.py       trainings -> scores[seed, example] for each model; score_tables.py reads them from elsewhere
    judge.py        scores -> a verdict (result.py) on one data set or several, by statistics.py
    words.py        verdict -> sentences, and tables.py its tables

looks.py keeps the record of every look at a run's test split, and says which verdict stands.
"""
