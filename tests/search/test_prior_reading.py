import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from privgym import PrivgymError, Problem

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
    assert price([1, 4, 2, 1]) == price("weights:2,8,4,2") == price(np.array([1, 4, 2, 1]) / 8)
    assert price("norm:100,50") != price("norm:100,51") != price(None)


@pytest.mark.parametrize("prior", [None, "lognorm:0.5,scale=100", "truncnorm:-1,inf,100,80", [1, 0, 2, 0.1]])
def test_a_problem_survives_json_and_pickle(prior):
    problem = price(prior)
    for again in (Problem(**json.loads(json.dumps(problem.to_json()))), pickle.loads(pickle.dumps(problem))):
        assert again == problem and again.unit == problem.unit and str(again) == str(problem)


def test_a_new_range_cuts_the_distribution_off_elsewhere():
    problem = price("norm:100,50")
    assert replace(problem, high=300) == Problem(2, 20, 4, low=20, high=300, prior="norm:100,50")
    assert replace(problem.unit, level=2) == price("norm:100,50", level=2).unit


@pytest.mark.parametrize(
    "prior", ["lognorm:0.5,scale=100", "norm:-900,100", "uniform:100,200", [0, 1, 0, 3, 0]]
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
    counts, _ = np.histogram(PRICES, 96, (20, 500))
    assert problem == price(counts + 1 / 96) and "11 past values in 96 bins" in str(problem)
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
        ([1, -1, 2], "weight 2 of the prior is negative"),
        ([1, float("nan")], "weight 2 of the prior is NaN"),
        ("weights:1,inf", "infinite"),
        ([0, 0], "no mass"),
        ([], "no mass"),
        ([[1, 2], [3, 4]], "a prior is a SciPy distribution"),
        (3, "a prior is a SciPy distribution"),
        (np.ones(2**16 + 1), "at most 65,536 bins"),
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
        ([0] * 23 + [1], "possible is 1"),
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
        ({"epsilon": "2^-17", "prior": [1, 2]}, "2\\^-16 of the range"),
        ({"prior": [1, 2], "noise": 0.1}, "cannot be combined"),
        ({"high": 2, "dimensions": 2}, "cannot be combined"),
        ({"high": 2, "watched": 0.5}, "cannot be combined"),
        ({"prior": Problem(prior=stats.Normal(mu=0, sigma=1)).to_json()["prior"]}, "cannot be stored"),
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


def test_a_window_may_hold_exactly_its_share():
    assert Problem("1/40", "1/10", 3, prior=[1, 0, 0, 1, 0, 0, 0, 0, 1, 0]).level == 3
