"""One statistical model of all the trainings of a search, and the decisions that rest on it. See docs/sampler.md.

encoding, observations    candidates as features, and learning curves as rows
prior, posterior          the Gaussian process at one setting of its hyperparameters
hyperparameters, model    fitting it
estimates                 what a fit says of candidates, of choices and of searching further
contenders, decisions     what to train next
assessment                the model of a run's trials
studies, sampler          the model of any Optuna study
threads                   keeping BLAS to one thread
"""
