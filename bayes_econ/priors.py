"""Priors on a regression's slopes, for ``prior=``, and on its terms, for ``model_prior=``."""

from bayes_econ.regression.priors.models import Bernoulli, BetaBinomial, ModelPrior, Uniform
from bayes_econ.regression.priors.slopes import (
    BIC,
    BRIC,
    BetaPrime,
    FixedG,
    HyperG,
    HyperGN,
    Intrinsic,
    Prior,
    Robust,
    UnitInformation,
    ZellnerSiow,
)

__all__ = [
    "BIC",
    "BRIC",
    "Bernoulli",
    "BetaBinomial",
    "BetaPrime",
    "FixedG",
    "HyperG",
    "HyperGN",
    "Intrinsic",
    "ModelPrior",
    "Prior",
    "Robust",
    "Uniform",
    "UnitInformation",
    "ZellnerSiow",
]
