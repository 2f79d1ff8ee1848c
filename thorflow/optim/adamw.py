"""AdamW (Loshchilov and Hutter, 2019)."""

from thorflow.optim.rules import Adam, Array, Slots


class AdamW(Adam):
    """w ← w − rate·(m̂ / (√v̂ + ε) + weight_decay·w), as PyTorch defines it.

    m̂ and v̂ are Adam's moments without their bias. MindSpore's `AdamWeightDecay` leaves the bias in.
    """

    def decay(
        self, weight: Array, gradient: Array, rate: Array, weight_decay: float
    ) -> tuple[Array, Array]:
        return weight * (1 - rate * weight_decay), gradient

    def update(
        self, weight: Array, slots: Slots, gradient: Array, rate: Array, step: Array
    ) -> tuple[Array, Slots]:
        first, second = self.moments(slots, gradient)
        size = (second / (1 - self.beta2**step)) ** 0.5 + self.epsilon
        return weight - first * (rate / (1 - self.beta1**step)) / size, (first, second)
