"""A lognormal y as a Gaussian log y, to which the Gaussian transforms apply."""

from dataclasses import replace

import numpy as np

from skbayes._inference.linear.transform import ModelTransform, Problem
from skbayes._model.families.gaussian import Gaussian


class LogOutcome(ModelTransform):
    name = "log_outcome"

    def is_applicable(self, problem: Problem) -> bool:
        return self.name in problem.model.family.transforms  # no term reads y

    def is_useful(self, problem: Problem) -> bool:
        return True

    def apply(self, problem: Problem) -> Problem:
        data = problem.data.with_rows(y=np.log(problem.data["y"]))
        return replace(problem, model=replace(problem.model, family=Gaussian()), data=data)
