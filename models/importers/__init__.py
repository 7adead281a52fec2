"""Convert existing checkpoints to stored ensembles. Only `huggingface` imports torch."""
