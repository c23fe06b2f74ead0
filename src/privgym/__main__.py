"""`python -m privgym`."""

from privgym.cli import main

main()
