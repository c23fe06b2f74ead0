"""The statistics that `privgym.baselines.estimators.simulate` takes."""

from privgym.mining.statistics import BlockFunction, Mean, Quantile, Share

__all__ = ["BlockFunction", "Mean", "Quantile", "Share"]
