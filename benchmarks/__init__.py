"""`make bench`: whole processes, side by side in one run, as ratios."""
