"""Captioned images as users bring them: names, captions, features, photographs and splits."""
