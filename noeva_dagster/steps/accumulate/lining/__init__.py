"""Lines up the exports of one account. It is plain Python, and knows nothing of runs or frames."""
