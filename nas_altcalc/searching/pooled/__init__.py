"""One Gaussian process over all the trainings of a search, and the decisions that rest on it. See docs/sampler.md.

encoding, observations    its inputs and outputs: choices as features, and learning curves as four numbers
model                     the Gaussian process, and fitting it
estimates                 what a fit says of candidates, of choices and of searching further
acquisition               the expected improvement of one more training
assessment, policy        the model of a run's trials, and the search that it steers
sampler                   the same model for any Optuna study
"""
