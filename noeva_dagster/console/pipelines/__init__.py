"""The pages of all pipelines, and of one."""
