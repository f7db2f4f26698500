"""Models against observed modes: what `Modes.evaluate` does, from its input to an `Evaluation`."""
