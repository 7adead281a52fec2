"""Stimulus files for the tests of lists, selection and comparison."""

import csv
import io
import random

WORDS = "dog cat man woman house garden river table window teacher mountain key sea child".split()


def encode_rows(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def make_item_rows(item_count, conditions, first_item=1):
    return [
        [str(item), condition, f"Item {item} is *{condition}* here."]
        for item in range(first_item, first_item + item_count)
        for condition in conditions
    ]


def make_items(item_count, conditions, extra_rows=()):
    header = ["item", "condition", "sentence"]
    return encode_rows([header, *make_item_rows(item_count, conditions), *extra_rows])


def make_fillers(count):
    return "sentence\n" + "".join(f"This is filler {number}.\n" for number in range(count))


def make_pool_rows(item_count, conditions, seed=0):
    """Return a header, and rows with random targets and ratings."""
    generator = random.Random(seed)
    return [["item", "condition", "sentence", "word", "rating"]] + [
        [str(item), condition, f"He saw {item} times the *{word}* there.", word, str(rating)]
        for item in range(1, item_count + 1)
        for condition, word in zip(
            conditions, generator.sample(WORDS, len(conditions)), strict=True
        )
        for rating in [generator.randint(100, 700) / 100]
    ]
