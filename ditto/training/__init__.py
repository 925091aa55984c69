"""The trainers and callbacks; the only package that imports Trainer."""
