"""Classification scores, confidence intervals and statistical tests."""
