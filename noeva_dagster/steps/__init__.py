"""The actions that work on records, each in one file or one folder."""
