"""Experiments: tools side by side, and sweeps over the options of `optimize`."""
