"""Stimulus files and ensembles of any size, with random words and weights."""

import csv
import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, cycle, islice, product

import torch
from torch import nn

from stimlab.models.manifest import RecurrentConfig
from stimlab.models.sequences import Sequences
from stimlab.models.store import BUNDLED_DIRECTORY, Ensemble, Store, Weights

STARTER = Store(BUNDLED_DIRECTORY).get("starter")
WORDS = [word for word in STARTER.load_tokenizer().vocabulary[200:6000] if word.isalpha()]
_PAPER_HIDDEN_SIZE = 400
_PAPER_VOCABULARY_SIZE = 50_002


def factorial(row_count: int, seed: int = 0, words: Sequence[str] = WORDS) -> str:
    """Return a CSV file with the 2 x 2 design of Davis & Altmann's second study."""
    generator = random.Random(seed)
    lines = ["item,condition,sentence,baseline\n"]
    for item in range(row_count // 4):
        agent = generator.choice(words[:60])
        verb, noun, second_verb = generator.sample(words, 3)
        for order, determiner in product(["And then", "But first"], ["the", "another"]):
            text = f"The {agent} will {verb} the {noun}. {order}, she will {second_verb}"
            lines.append(f'{item},{order} {determiner},"{text} {determiner} *{noun}*.",a {noun}\n')
    return "".join(lines)


def unrelated(row_count: int, seed: int = 0, words: Sequence[str] = WORDS) -> str:
    """Return a CSV file of independent sentences of 10 to 22 words, which share few prefixes."""
    generator = random.Random(seed)
    word_lists = (generator.choices(words, k=generator.randint(10, 22)) for _ in range(row_count))
    sentences = (" ".join(word_list).capitalize() for word_list in word_lists)
    return "sentence\n" + "".join(f"{sentence}.\n" for sentence in sentences)


def story(word_count: int, seed: int = 0) -> str:
    """Return a CSV file with one long stimulus."""
    _header, *words = unrelated(word_count // 10, seed).split()
    return f"sentence\n{' '.join(words[:word_count])}\n"


def generate_minimal_pairs(row_count: int, seed: int = 0) -> str:
    """Return a CSV file of pairs that differ in one target word, with baselines and ratings."""
    generator = random.Random(seed)
    lines = ["item,condition,sentence,baseline,rating\n"]
    for item in range(row_count // 2):
        prefix = " ".join(generator.choices(WORDS, k=generator.randint(2, 9)))
        suffix = " ".join(generator.choices(WORDS, k=generator.randint(2, 9)))
        for condition, target in zip("ab", generator.sample(WORDS, 2), strict=True):
            text = f"The {prefix} *{target}* {suffix}."
            lines.append(f"{item},{condition},{text},a {target},{generator.uniform(1, 7):.2f}\n")
    return "".join(lines)


def convert_to_suite(content: str) -> str:
    """Convert the output of `generate_minimal_pairs` to a SyntaxGym suite."""
    conditions_by_item = defaultdict(list)
    for row in csv.DictReader(content.splitlines()):
        regions = [
            {"region_number": number, "content": text.strip()}
            for number, text in enumerate(row["sentence"].split("*"), 1)
        ]
        condition = {"condition_name": row["condition"], "regions": regions}
        conditions_by_item[int(row["item"])].append(condition)
    items = [
        {"item_number": number, "conditions": conditions}
        for number, conditions in conditions_by_item.items()
    ]
    predictions = [{"type": "formula", "formula": "(2;%a%) > (2;%b%)"}]
    return json.dumps({"meta": {"metric": "sum"}, "predictions": predictions, "items": items})


def tokens(content: str) -> Sequences:
    """Tokenize a generated CSV file as the service would, without the service's dependencies."""
    tokenizer = STARTER.load_tokenizer()
    sequences = []
    for row in csv.DictReader(content.splitlines()):
        row_tokens = []
        for word in ["<eos>", *row["sentence"].replace("*", "").replace(". ", ". <eos> ").split()]:
            row_tokens += [word] if word == "<eos>" else chain(*tokenizer.split(word, final=True))
        sequences.append(tokenizer.encode(row_tokens))
    return Sequences.from_lists(sequences)


def starter_of(store: Store, model_count: int) -> str:
    """Add an ensemble of `model_count` copies of the starter's models, and return its name."""
    manifest = STARTER.manifest
    models = (
        (f"model-{index}", STARTER.load_weights(source_name))
        for index, source_name in enumerate(islice(cycle(manifest.models), model_count))
    )
    name = f"starter-{model_count}"
    vocabulary = STARTER.load_tokenizer().vocabulary
    store.add(name, manifest.architecture, manifest.tokenising, vocabulary, models, {})
    return name


def random_ensemble(store: Store, name: str, model_count: int) -> Ensemble:
    """Add LSTMs of the size of Davis & Altmann's, with random weights."""
    width = _PAPER_HIDDEN_SIZE
    vocabulary = list(STARTER.load_tokenizer().vocabulary)
    vocabulary += [f"word{index}" for index in range(_PAPER_VOCABULARY_SIZE - len(vocabulary))]
    torch.manual_seed(0)

    def generate_weights() -> Weights:
        tensors = {
            "embedding": torch.randn(len(vocabulary), width) * 0.1,
            **nn.LSTM(width, width, 2).state_dict(),
            "output_bias": torch.randn(len(vocabulary)),
        }
        return {key: tensor.numpy() for key, tensor in tensors.items()}

    models = ((f"model-{index}", generate_weights()) for index in range(model_count))
    architecture = RecurrentConfig("lstm", 2, width, width, width, len(vocabulary))
    return store.add(name, architecture, STARTER.manifest.tokenising, vocabulary, models, {})


def build_random_gpt2(store: Store) -> tuple[Ensemble, nn.Module]:
    """Add GPT-2's architecture with random weights, and return the library's model too."""
    import tokenizers
    import transformers

    from stimlab.models.importers.huggingface import add_transformers

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).eval()
    entries = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    entries += [f"Ġword{index}" for index in range(model.config.eos_token_id - len(entries))]
    vocabulary = {token: index for index, token in enumerate([*entries, "<end>"])}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.ByteLevelBPETokenizer(vocabulary, [])._tokenizer,
        bos_token="<end>",
        eos_token="<end>",
    )
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return add_transformers(store, "random-gpt2", [directory]), model
