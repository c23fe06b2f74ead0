"""The benchmark: suites as data, jobs in processes of their own, and a folder of results."""
