"""Choosing what a search trains next, and ranking what it has trained.

policies/   when to begin, go on with or stop a trial
pooled/     the Gaussian process that pools all trainings
ranking     the trials in order of merit, and the pick
retention   which weights are kept
"""
