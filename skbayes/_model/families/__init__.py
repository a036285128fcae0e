"""The distributions of y. To add one, write its file and list it in `FAMILIES`."""

from skbayes._model.component import Registry
from skbayes._model.families.base import Family
from skbayes._model.families.bernoulli import Bernoulli
from skbayes._model.families.beta import Beta
from skbayes._model.families.binomial import Binomial
from skbayes._model.families.censored import Censored
from skbayes._model.families.counts import NegativeBinomial, Poisson, PoissonRate
from skbayes._model.families.cumulative import Cumulative
from skbayes._model.families.gamma import Gamma
from skbayes._model.families.gaussian import Gaussian
from skbayes._model.families.lognormal import LogNormal
from skbayes._model.families.softmax import Softmax
from skbayes._model.families.stepwise import Adjacent, Sequential
from skbayes._model.families.student_t import StudentT
from skbayes._model.families.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

FAMILIES = Registry[Family](
    *(Bernoulli, Softmax, Cumulative, Sequential, Adjacent),
    *(Gaussian, StudentT, LogNormal, Gamma, Beta, Binomial),
    *(Poisson, PoissonRate, NegativeBinomial, ZeroInflatedPoisson, ZeroInflatedNegativeBinomial),
    Censored,
)
