"""Captioning as a task: its data file, its models, and the commands that prepare, caption, evaluate and score."""
