"""An environment that a worker can import without TensorFlow."""

from tests.tasks import Counter


class Shop(Counter):
    """Its episodes take three steps. Its profit grows by `price` with each."""

    def __init__(self, price=10, **options):
        super().__init__(**options)
        self.price = price

    def set_price(self, price):
        self.price = price
        return price

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"profit": self.price * self.time, "is_success": self.time == 3}
