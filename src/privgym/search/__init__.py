"""Private search: the problem, strategies and adversaries, and what each harder model adds to them.

A learner looks for a hidden target in [0, 1). `units` moves that to the user's range, and `priors` lets the
target be other than uniform. These words are used throughout:

    query       a point q that the learner sends. The response says whether the target is at least q.
    oracle      the function that gives the responses.
    coins       the learner's private randomness.
    run         one whole search, which ends in an estimate of the target.
    bracket     the interval of targets that fit the responses so far.
    transcript  a run's queries, in order. The adversary sees this, and no response or coin.
    piece       an interval between neighbouring queries. All targets in it get the same responses.
    window      an interval of width δ, which is what the adversary guesses.
    δ-cell      one of the intervals [kδ, (k + 1)δ), which together are the δ-partition.
    leak        the chance that the best possible adversary's window holds the target.
"""
