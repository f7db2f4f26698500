"""The finer tests of `screening.py`, which run only on values that have raised a doubt."""
