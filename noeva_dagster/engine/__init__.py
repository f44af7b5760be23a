"""What a step is, and what runs any step: corrections, retries, the balance and the streams between steps."""
