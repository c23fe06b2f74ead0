"""BPMiner: differentially private confidence intervals from a table, and the ledger that pays for them.

A call goes down through these modules:

    options              reads what is asked for
    filters              chooses the rows, by emptying the cells of the others
    estimates            checks the request, and chooses an estimator
    statistics           reduces a mean, share, count, quantile or function to means of values in [0, 1]
    quantile_windows     finds a quantile in one pass
    interval_estimators  narrows a confidence interval on one such mean, by the formulas in `intervals`
    mechanisms           charges the `ledger`, draws rows and adds noise

A list of `questions` takes another way: an allocator chooses among the `purchases`, `releases` makes them,
and `answers` keeps them. The public functions are in `privgym.api.mining`.

These words are used throughout:

    privacy    the ε of differential privacy. A ledger counts it in whole units of 10⁻⁹.
    release    a sum with noise added. Only releases and public numbers may affect what happens next.
    allowance  the most privacy that one call may spend.
    tolerance  the half-width that the interval should reach.
    risk       the chance that an interval may miss: one minus its confidence.
    block      some rows that together give one value in [0, 1].
    batch      blocks that are drawn and released together.
    pass       a release that reads every row once.
"""
