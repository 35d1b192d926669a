"""The paper's model with a dense matrix, solved by variational Bayes one factor at a time."""

import numpy as np
from scipy.special import betaln, digamma, entr, expit, gammaln

VAGUE = 1e-6
NOISE_RATE = VAGUE / 255**2


def tree(shape, levels):
    """Each coefficient's level and parent in a volume `(H, K, W)`, as section 3.1 of the paper has them."""
    index, sizes = np.indices(shape).reshape(3, -1), np.array(shape)[:, None]
    level = sum((index >= -(-sizes >> halvings)).any(axis=0) for halvings in range(1, levels + 1))
    return level, np.ravel_multi_index(index // 2, shape)


def gamma_divergence(shape, rate, prior_rate):
    return np.sum(
        (shape - VAGUE) * digamma(shape)
        - gammaln(shape)
        + gammaln(VAGUE)
        + VAGUE * np.log(rate / prior_rate)
        + shape * (prior_rate - rate) / rate
    )


class LiteralVb:
    def __init__(self, matrix, measured, shape, levels):
        self.matrix, self.measured, self.levels = matrix, measured, levels
        self.level, self.parent = tree(shape, levels)
        self.norms, size = np.sum(matrix**2, axis=0), matrix.shape[1]
        self.on, self.mean, self.spread = np.ones(size), np.zeros(size), np.full(size, 1e-3)
        self.tau = np.ones((2, levels + 1)) * [[3], [1]]  # Shapes and rates.
        self.noise = np.array([100.0, 1.0])
        # By level, the parent's state, and then on or off.
        chance = np.array([[0.9, 0.9] if level == 1 else [1 / size, 0.5] for level in range(levels + 1)])
        self.beta_prior = np.bincount(self.level)[:, None, None] * np.stack([chance, 1 - chance], axis=-1)
        self.beta = self.beta_prior + 1

    @property
    def theta(self):
        return self.on * self.mean

    @property
    def alpha(self):
        return np.cumprod(self.tau[0] / self.tau[1])

    @property
    def log_alpha(self):
        return np.cumsum(digamma(self.tau[0]) - np.log(self.tau[1]))

    @property
    def log_pi(self):
        return digamma(self.beta) - digamma(self.beta.sum(axis=-1, keepdims=True))

    def updates(self):
        """One sweep, which yields after each kind of factor."""
        alpha, log_alpha, log_pi = self.alpha, self.log_alpha, self.log_pi
        precision, residual = self.noise[0] / self.noise[1], self.measured - self.matrix @ self.theta
        for i in np.argsort(self.level, kind="stable"):
            level, column = self.level[i], self.matrix[:, i]
            residual += column * self.on[i] * self.mean[i]
            self.spread[i] = 1 / (alpha[level] + precision * self.norms[i])
            self.mean[i] = self.spread[i] * precision * column @ residual
            if level:
                above = self.on[self.parent[i]] if level > 1 else 0
                odds = np.array([1 - above, above]) @ log_pi[level] @ [1, -1]
                if level < self.levels:
                    children = self.on[(self.parent == i) & (self.level > 1)]
                    odds += [-1, 1] @ log_pi[level + 1] @ [children.sum(), (1 - children).sum()]
                evidence = log_alpha[level] + np.log(self.spread[i]) + self.mean[i] ** 2 / self.spread[i]
                self.on[i] = expit(odds + evidence / 2)
            residual -= column * self.on[i] * self.mean[i]
        yield
        count, energy = self._slab_sums()
        for level in [*range(self.levels + 1)] * 5:  # They are tightly coupled.
            without = self.alpha * self.tau[1, level] / self.tau[0, level]
            self.tau[:, level] = VAGUE + np.array([count[level:].sum(), (without * energy)[level:].sum()]) / 2
            yield
        self.beta = self.beta_prior + self._transitions()
        yield
        self.noise = np.array([VAGUE + len(self.measured) / 2, NOISE_RATE + self.squared_error() / 2])
        yield

    def squared_error(self):
        variance = self.on * (self.spread + self.mean**2) - self.theta**2
        return np.sum((self.measured - self.matrix @ self.theta) ** 2) + self.norms @ variance

    def bound(self):
        """The evidence lower bound, less a constant."""
        count, energy = self._slab_sums()
        shape, rate = self.noise
        fit = len(self.measured) * (digamma(shape) - np.log(rate)) - shape / rate * self.squared_error()
        slabs = count @ self.log_alpha - energy @ self.alpha + self.on @ (np.log(self.spread) + 1)
        switches = np.sum(self._transitions() * self.log_pi) + np.sum(entr(self.on) + entr(1 - self.on))
        beta_divergence = np.sum((self.beta - self.beta_prior) * self.log_pi) + np.sum(
            betaln(*self.beta_prior.T) - betaln(*self.beta.T)
        )
        divergences = gamma_divergence(*self.tau, VAGUE) + gamma_divergence(shape, rate, NOISE_RATE)
        return (fit + slabs) / 2 + switches - beta_divergence - divergences

    def _slab_sums(self):
        return (np.bincount(self.level, self.on * part) for part in (1, self.mean**2 + self.spread))

    def _transitions(self):
        above = np.where(self.level > 1, self.on[self.parent], 0)
        counts = np.zeros_like(self.beta_prior)
        pairs = np.einsum("pi,si->ips", [1 - above, above], [self.on, 1 - self.on])
        np.add.at(counts, self.level[self.level > 0], pairs[self.level > 0])
        return counts
