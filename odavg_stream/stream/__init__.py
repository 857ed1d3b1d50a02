"""The river detectors, with their explanations and checkpoints."""
