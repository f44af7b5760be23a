"""The pages for people who do not program, and the feed links."""
