"""The entries that a plan may mean, with the evidence for each."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_expit

EXPECTED = 1.5  # log odds that ranking adds: who asks for a thing expects one, and for the largest, several
TIE_BREAK = 0.01
LEAST_TRUTH = 1e-3  # keeps an order among those that fail


@dataclass(frozen=True, eq=False)
class Test:
    """One condition, tried on each candidate."""

    name: str
    truth: np.ndarray  # [C] with the belief in the anchors counted in
    partners: np.ndarray  # [C, anchors] the rows of the entries that serve each best

    @classmethod
    def without_anchors(cls, name: str, truth: np.ndarray) -> Test:
        return cls(name, truth, np.zeros((len(truth), 0), int))


@dataclass(frozen=True, eq=False)
class Candidates:
    rows: np.ndarray  # [C] in the scene map
    log_odds: np.ndarray  # [C] that it is of the kind
    given: np.ndarray  # [C] what a user's name adds to those
    preference: np.ndarray  # [C]
    tests: list[Test] = field(default_factory=list)

    @property
    def standing(self) -> np.ndarray:
        """[C] the logarithm of the belief by which they are ranked."""
        return log_expit(self.log_odds + EXPECTED) + self.preference + self.log_truth

    @property
    def log_truth(self) -> np.ndarray:
        """[C] of all the conditions together."""
        return sum((np.log(test.truth + LEAST_TRUTH) for test in self.tests), np.zeros(len(self.rows)))

    @property
    def fits(self) -> np.ndarray:
        """[C] that belief as a share of the best one."""
        return np.exp(self.standing - self.standing.max())

    def take(self, chosen: np.ndarray) -> Candidates:
        tests = [Test(test.name, test.truth[chosen], test.partners[chosen]) for test in self.tests]
        return Candidates(
            self.rows[chosen], self.log_odds[chosen], self.given[chosen], self.preference[chosen], tests
        )

    def after(self, test: Test) -> Candidates:
        return replace(self, tests=[*self.tests, test])

    def failing(self, name: str) -> Candidates:
        return self.after(Test.without_anchors(name, np.zeros(len(self.rows))))

    def ranked(self) -> Candidates:
        return self.take(np.argsort(-self.standing, kind="stable"))


def any_of(choices: list[Candidates]) -> Candidates:
    """Each entry as the alternative that it fits best."""
    columns = [(own.rows, own.log_odds, own.given, own.log_truth) for own in choices]
    rows, log_odds, given, log_truth = map(np.concatenate, zip(*columns, strict=True))
    test = Test.without_anchors("one of them", np.exp(log_truth).clip(max=1))
    found = Candidates(rows, log_odds, given, TIE_BREAK * log_odds, [test]).ranked()
    return found.take(np.unique(found.rows, return_index=True)[1])
