"""Test scores, comparisons of runs, dataset audits and occlusion maps."""
