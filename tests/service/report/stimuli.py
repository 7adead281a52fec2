"""Generated stimuli for the report's tests."""

import random
from itertools import product

import pandas as pd

from tests.paths import VOCABULARY

WORDS = [word for word in VOCABULARY.read_text().split()[100:400] if word.isalpha()]


def make_factorial_table(item_count=12, seed=0):
    """Return a 2 x 2 design, in which an item's stimuli have the same words before the target."""
    rng = random.Random(seed)
    rows = []
    for item in range(1, item_count + 1):
        first, second = rng.sample(WORDS, 2)
        for size, color in product(["big", "small"], ["red", "blue"]):
            sentence = f"The {first} {second} *{rng.choice(WORDS)}*, {rng.choice(WORDS)}."
            rows.append([item, size, color, f"{size} {color}", sentence, "a man", rng.random()])
    columns = ["item", "size", "color", "condition", "sentence", "baseline", "rating"]
    return pd.DataFrame(rows, columns=columns)
