"""Private search: the problem, strategies and adversaries, and what each harder model adds to them."""
