"""One Gaussian process over all the trainings of a search, and the decisions that rest on it. See docs/sampler.md.

encoding, observations    candidates as features, and learning curves as rows
covariance, model         the Gaussian process, and fitting it
estimates                 what a fit says of candidates, of choices and of searching further
decisions                 what to train next
assessment, sampler       the model of a run's trials, and of any Optuna study
"""
