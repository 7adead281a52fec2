"""Tokenizers: from written words to a model's token ids."""
