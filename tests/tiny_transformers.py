"""Tiny transformers with random weights, saved in the Hugging Face Hub's format."""

import torch
import transformers
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

TEXT = ["The chef chopped the onion. Then, she saw a dog in the park and ran home with it."] * 3
WINDOW = 48
# What a model type needs besides the common configuration, to be tiny and to show its differences.
_CONFIG_VALUES = {
    "gemma2": {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "final_logit_softcapping": 2.0,
        "attn_logit_softcapping": 1.0,
        "sliding_window": 6,
    },
    "mistral": {"num_key_value_heads": 2, "sliding_window": 6},
    "mixtral": {"num_key_value_heads": 2, "num_local_experts": 4},
    "xglm": {"ffn_dim": 24, "init_std": 0.4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 6},
}


def train_tokenizer(model_type):
    """Return a tokenizer of the style that `model_type` uses, trained on `TEXT`."""
    if model_type == "bert":
        special_tokens = {"cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]", "unk": "[UNK]"}
        backend = BertWordPieceTokenizer()
        backend.train_from_iterator(TEXT, vocab_size=65, min_frequency=1, show_progress=False)
    else:
        if model_type == "roberta":
            special_tokens = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "mask": "<mask>"}
        else:
            special_tokens = {"bos": "<go>", "eos": "<stop>"}
        backend = ByteLevelBPETokenizer()
        backend.train_from_iterator(
            TEXT, vocab_size=285, show_progress=False, special_tokens=[*special_tokens.values()]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer,
        **{f"{role}_token": token for role, token in special_tokens.items()},
    )


def save_model(directory, model_type, seed=0, model_tokenizer=None, **config_overrides):
    """Save a model and its tokenizer, and return both, with the model converted to float64."""
    torch.manual_seed(seed)
    model_tokenizer = model_tokenizer or train_tokenizer(model_type)
    config_values = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
        "initializer_range": 0.4,
        "vocab_size": len(model_tokenizer),
        # RoBERTa's position ids start at 2.
        "max_position_embeddings": WINDOW + 2 if model_type == "roberta" else WINDOW,
        "bos_token_id": model_tokenizer.bos_token_id,
        "eos_token_id": model_tokenizer.eos_token_id,
    }
    config_values |= _CONFIG_VALUES.get(model_type, {})
    config = transformers.AutoConfig.for_model(model_type, **config_values | config_overrides)
    if "bert" in model_type:
        model = transformers.AutoModelForMaskedLM.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(directory)
    model_tokenizer.save_pretrained(directory)
    model.set_experts_implementation("eager")  # the default has no float64 kernels
    return model.double().eval().requires_grad_(False), model_tokenizer
