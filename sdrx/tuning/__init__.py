"""What is settled by fitting again: on folds, on resamples and on permutations."""
