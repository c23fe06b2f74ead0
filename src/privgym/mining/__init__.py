"""BPMiner: differentially private intervals from a table, and the ledger that pays for them."""
