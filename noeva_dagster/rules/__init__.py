"""JSONLogic: an exact evaluator, and a compiler to polars for the part of it that most rules use."""
