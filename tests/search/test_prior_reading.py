import json
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from privgym import PrivgymError, Problem, bin_weights, past_values
from privgym.baselines.bounds import support_lower

PRICES = [31.5, 80, 99, 104, 120, 150, 151, 233, 260, 410, 500, 700]


def price(prior, level=4):
    return Problem(2, 20, level, low=20, high=500, prior=prior)


def test_the_default_problem_is_as_it_was():
    problem = Problem(low=0, high=1, prior=stats.uniform())
    assert problem == Problem("1/64", "1/16", 4) and problem.unit is problem
    assert problem.to_json() == {"epsilon": "1/64", "delta": "1/16", "level": 4}
    assert str(problem) == "ε = 1/64, δ = 1/16, L = 4"
    assert Problem(low=-64, high=64).to_json() == {"epsilon": "2", "delta": "8", "level": 4} | {
        "low": "-64",
        "high": "64",
    }


def test_every_spelling_of_a_distribution_gives_the_same_problem():
    spellings = stats.lognorm(0.5, 0, 100), stats.lognorm(s=0.5, scale=100.0), "lognorm:1/2, scale=100"
    assert len({price(each) for each in (*spellings, "lognorm:0.5,0,100")}) == 1
    assert price(bin_weights([1, 4, 2, 1])) == price("weights:2,8,4,2")
    assert price("weights:1,4,2,1") == price(bin_weights(np.array([1, 4, 2, 1]) / 8))
    assert price("norm:100,50") != price("norm:100,51") != price(None)


STORABLE = [
    None,
    "lognorm:0.5,scale=100",
    "truncnorm:-1,inf,100,80",
    stats.norm(200, 90),
    bin_weights([1, 0, 2, 0.1]),
    past_values(PRICES),
    past_values(np.random.default_rng(0).uniform(0, 500, 300)),
    np.histogram(PRICES, [0, 90, 300, 700]),
    stats.rv_histogram(np.histogram(PRICES, 3)),
]


@pytest.mark.parametrize("prior", STORABLE)
@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_a_spec_is_plain_json_under_any_prior_that_can_be_stored(prior, make):
    arguments = {"epsilon": 10, "delta": 20, "level": 2, "low": 20, "high": 500, "prior": prior}
    spec = make("privgym/DiscreteSearch-v0", queries=20, **arguments).spec
    assert Problem(**arguments | {"prior": json.loads(spec.to_json())["kwargs"]["prior"]}) == Problem(
        **arguments
    )


@pytest.mark.parametrize("prior", STORABLE)
def test_a_problem_survives_json_and_pickle(prior):
    problem = price(prior)
    for again in (Problem(**json.loads(json.dumps(problem.to_json()))), pickle.loads(pickle.dumps(problem))):
        assert again == problem and again.unit == problem.unit and str(again) == str(problem)


def test_a_new_range_cuts_the_distribution_off_elsewhere():
    problem = price("norm:100,50")
    assert replace(problem, high=300) == Problem(2, 20, 4, low=20, high=300, prior="norm:100,50")
    assert replace(problem.unit, level=2) == price("norm:100,50", level=2).unit


@pytest.mark.parametrize(
    "prior",
    [
        "lognorm:0.5,scale=100",
        {"tail": "norm:-900,100"},
        "uniform:100,200",
        "weights:0,1,0,3,0",
        ([1, 0, 2], [30, 40, 90, 400]),
    ],
)
def test_quantiles_invert_the_distribution_and_stay_in_the_support(prior):
    prior = price(prior, level=1).prior
    shares = np.linspace(0, 1, 41)
    points = prior.quantile(shares)
    assert prior.below(points) == pytest.approx(shares, abs=1e-13)
    assert (prior.room(points - 1e-9, points + 1e-9) > 0).all() and points.max() < 1


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("".join(f"{each}\n" for each in PRICES), ""),
        ("\ufeffprice\r\n" + "".join(f"{each}\r\n\r\n" for each in PRICES), ""),
        ("who,price\n" + "".join(f"a,{each}\n" for each in PRICES) + "b,NA\n", ":price"),
        ("id;Price\n" + "".join(f"7;{each}\n" for each in PRICES), ":price"),
    ],
)
def test_past_values_become_a_histogram_with_no_empty_bin(tmp_path, text, column):
    (tmp_path / "past.csv").write_bytes(text.encode())
    problem = price(f"{tmp_path / 'past.csv'}{column}")
    assert (
        problem
        == price(past_values(PRICES))
        == price(past_values(pd.Series([*PRICES, None], dtype="Float64")))
    )
    assert problem.prior.weights.all() and "10 past values" in str(problem) and "17% cut off" in str(problem)
    (tmp_path / "past.csv").unlink()
    assert str(Problem(**problem.to_json())) == str(problem)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("price\n1\n2\n", "no value from 20 to 500"),
        ("a,b\n30,40\n", "2 columns"),
        ("price\n$30\n$40\n", "must hold plain numbers"),
        ("id,price\n30,100\n40,unknown\n", "2 columns"),
        ("price\n" + "99\n" * 4 + "".join(f"{each}\n" for each in range(200, 500, 50)), "possible is 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (tmp_path / "past.csv").write_text(text)
    with pytest.raises(PrivgymError, match=cause):
        price(tmp_path / "past.csv")


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        ("weights:1,-1,2", "weight 2 of the prior is negative"),
        ("weights:1,nan", "weight 2 of the prior is NaN"),
        ("weights:1,inf", "infinite"),
        ("weights:0,0", "no mass"),
        ({"weights": []}, "no mass"),
        *((bare, "past_values.*bin_weights") for bare in ([1, 2], PRICES, np.ones(3), pd.Series(PRICES))),
        *(
            (f"weights:{text}", "each entry .* must be a finite number")
            for text in ("1,,4", "1,4,", "", "a=1,2")
        ),
        ("norm:100,,50", "each entry"),
        ("norm:loc=100,loc=200", "twice"),
        ("norm:scale=50,200", "too late"),
        (([1, 2], [30, 20, 40]), "each above the last"),
        (([1, 2], [600, 700, 800]), "no mass from 20 to 500"),
        *(
            (outside, "mostly outside the range")
            for outside in (
                "norm:5000,1000",
                stats.Normal(mu=600, sigma=200),
                past_values([100, 200, 900, 901, 902]),
                ([1, 2], [20, 500, 900]),
            )
        ),
        ([[1, 2], [3, 4]], "a prior is a SciPy distribution"),
        (3, "a prior is a SciPy distribution"),
        ({"weights": np.ones(2**16 + 1)}, "at most 65,536 bins"),
        (stats.norm(100, -1), "NaN"),
        (stats.norm(float("nan"), 1), "NaN"),
        (stats.beta(2, 5), "no mass from 20 to 500"),
        (stats.norm([1, 2], 1), "one number for each parameter"),
        (stats.lognorm, "needs its parameters: s"),
        (stats.multivariate_normal([0, 0]), "not one distribution"),
        (stats.poisson(100), "must be continuous"),
        ("lognorm", "are s, loc, scale"),
        ("norm:a,b", "must be a finite number"),
        ("missing.csv", "neither a file nor a distribution"),
        ("describe:1", "neither a file nor a distribution"),
        (stats.norm(100, 20), r"gives the target away.* guess of 100 .* 0.383.* possible is 2"),
        (bin_weights([0] * 23 + [1]), "possible is 1"),
    ],
)
def test_a_bad_prior_is_named(prior, cause):
    with pytest.raises(PrivgymError, match=cause):
        price(prior)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"low": 500, "high": 20}, "reversed"),
        ({"low": 1, "high": 1}, "empty"),
        ({"high": float("inf")}, "high must be a finite number"),
        ({"epsilon": 1e-9, "low": 1e9, "high": 1e9 + 1}, "the finest that floats resolve"),
        ({"epsilon": 1, "delta": 40, "high": 100}, r"\(25\).* level to at most 2"),
        ({"epsilon": "2^-17", "prior": "weights:1,2"}, "2\\^-16 of the range"),
        ({"prior": "weights:1,2", "noise": 0.1}, "cannot be combined"),
        ({"high": 2, "dimensions": 2}, "cannot be combined"),
        ({"high": 2, "watched": 0.5}, "cannot be combined"),
        ({"prior": Problem(prior=stats.Normal(mu=0.5, sigma=0.5)).to_json()["prior"]}, "cannot be stored"),
    ],
)
def test_a_bad_range_or_combination_is_named(arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        Problem(**arguments)


def test_a_bare_density_is_put_into_bins():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x):
            return 2 * x

    prior = Problem(prior=Ramp(a=0, b=1)).prior
    assert prior.name.startswith("Ramp in 1,024 bins") and prior.below(0.25) == pytest.approx(1 / 16)


def with_spike(share, width):
    class Spiked(stats.rv_continuous):
        def _pdf(self, x):
            return share * stats.norm.pdf(x, 0.3123456, width) + 1 - share

    return Spiked(a=0, b=1)


@pytest.mark.parametrize("width", [1e-3, 1e-5, 3e-7])
def test_the_bins_of_a_bare_density_keep_a_spike(width):
    prior = Problem(prior=with_spike(0.1, width)).prior
    assert prior.mass(0.3123456 - width, 0.3123456 + width) == pytest.approx(0.0683 + 1.8 * width, abs=2e-4)
    with pytest.raises(PrivgymError, match="gives the target away"):
        Problem("2^-16", "2^-14", 100, prior=with_spike(0.6, width))


def test_a_spike_that_cannot_be_found_is_refused():
    with pytest.raises(PrivgymError, match="only 0.9 of the mass .* narrow spike"):
        Problem(prior=with_spike(0.1, 1e-12))


def test_the_share_that_the_range_cuts_off_is_named():
    class Falling(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-x / 400) / 400

    for prior in ("expon:scale=400", Falling(a=0)):
        assert price(prior).prior_name.endswith("on [20, 500) (34% cut off)")
    assert price(([3, 4, 3], [0, 40, 260, 500])).prior_name.endswith("(15% cut off)")
    assert price("weights:1,2").prior_name.endswith("on [20, 500)")


def test_a_histogram_keeps_its_edges_and_its_empty_bins():
    values = np.random.default_rng(0).uniform(20, 300, 500)
    counts, edges = np.histogram(values, 6, (20, 500))
    assert price((counts, edges)) == price(bin_weights(counts))
    for density in (False, True):
        prior = price(np.histogram(values, [20, 50, 140, 380], density=density)).prior
        assert prior.below(0.25) == pytest.approx((values < 140).mean()) and prior.room(0, 1) == 0.75

    weights = [1, 0, 0, 0, 0, 0, 0, 1]
    for prior in (
        bin_weights(weights),
        stats.rv_histogram((weights, np.linspace(0, 1, 9))),
        stats.rv_histogram((weights, np.arange(-4, 5)))(loc=0.5, scale=1 / 8),
        stats.Mixture([stats.Uniform(a=0, b=1 / 8), stats.Uniform(a=7 / 8, b=1)]),
    ):
        assert support_lower(Problem("1/64", "1/16", 1, prior=prior)) == 4


@pytest.mark.parametrize(
    ("prior", "high", "share"),
    [
        (np.histogram([0.1, 0.7], [0, 0.25, 0.5, 1], density=True), 1, 1 / 2),  # Densities that are whole.
        (np.histogram([0.1, 0.3, 0.7], [0, 0.25, 0.5, 1]), 1, 1 / 3),  # Counts with an area of 1.
        (stats.rv_histogram(([1, 1], [0, 0.5, 2]), density=False), 2, 1 / 2),  # Masses with an area of 1.
    ],
)
def test_counts_and_densities_are_not_taken_for_each_other(prior, high, share):
    assert Problem(level=2, high=high, prior=prior).prior.below(0.25) == pytest.approx(share)


def test_masked_entries_are_missing():
    masked = np.ma.masked_equal([*PRICES, 20, 20], 20)
    assert past_values(masked) == past_values(PRICES)
    with pytest.raises(PrivgymError, match="weight 13 of the prior is NaN"):
        bin_weights(masked)


def test_a_window_may_hold_exactly_its_share():
    assert Problem("1/40", "1/10", 3, prior="weights:1,0,0,1,0,0,0,0,1,0").level == 3
