"""How many directions, which predictors, how sure, and how good."""
