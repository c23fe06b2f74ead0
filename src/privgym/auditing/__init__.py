"""The audit: a strategy's queries, accuracy and leak against the best possible adversary."""
