"""The audit: a strategy's queries, accuracy and leak against the best possible adversary.

Start at `auditor`. `privgym.search` defines the words that are used here, such as transcript and window.
"""
