"""The rules of private search and its audit. Imports no other part of privgym."""
