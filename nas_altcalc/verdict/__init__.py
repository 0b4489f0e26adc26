"""Whether one model is really better than others. Each step is a function from frozen values to frozen values.

    questions.py    confirm | compare | ablate -> a question: the models, and all that is fixed before a look
    design.py       question -> stages of trainings: each model tuned (tuning.py) at each scale (scales.py), then tested
    stages.py       stages -> requests for an executor, or (cost.py) their sum
    scores.py       trainings -> scores[seed, example] for each model
    judge.py        scores -> a verdict (result.py), by statistics.py
    words.py        verdict -> sentences, and tables.py its tables

Tables of scores from elsewhere enter by outside.py, and across.py makes one verdict of several data sets'.
looks.py keeps the record of every look at a run's test split.
"""
