"""The Optuna dashboard, for one run."""
