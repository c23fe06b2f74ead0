"""How agents train on each game: one table, and the files of hyperparameters. Reading them needs no torch."""
