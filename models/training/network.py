"""The LSTM in its training form: tied embeddings, a sampled softmax and sparse updates."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from stimlab.models.engine.kernels.cpu import has_native_bfloat16
from stimlab.models.store import Weights
from stimlab.models.training.config import TrainingConfig

type LayerStates = list[tuple[Tensor, Tensor] | None]  # each layer's hidden and cell state

# The negative samples are the most frequent words (the head) and a sample of the others (the tail).
_HEAD_SIZE = 384
_TAIL_SAMPLE_COUNT = 640
_INPUT_GAIN = 2.0  # embeddings of the scale that suits the softmax are too small for the LSTM
_EMBEDDING_LEARNING_RATE = 0.12
_BIAS_LEARNING_RATE = 0.03
_MAX_GRADIENT_NORM = 0.5
_INT8_MAX = 127


class TrainableLSTM(nn.Module):
    """All randomness comes from `generator`, so concurrently trained models are reproducible.

    The names of the buffers and submodules are keys in stored checkpoints.
    """

    embedding: Tensor
    output_bias: Tensor
    squares: Tensor  # (vocabulary, 2): Adagrad's sums of squared embedding and bias gradients
    proposal: Tensor  # the distribution from which the tail is sampled

    def __init__(
        self, config: TrainingConfig, token_counts: Tensor, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.config = config
        self.generator = generator
        input_sizes = [config.embedding] + [config.hidden] * (config.layers - 1)
        self.layers = nn.ModuleList(nn.LSTM(size, config.hidden) for size in input_sizes)
        self.projection: nn.Module = nn.Identity()
        if config.embedding != config.hidden:
            self.projection = nn.Linear(config.hidden, config.embedding, bias=False)
        bound = config.hidden**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound, generator)

        vocabulary_size = len(token_counts)
        token_counts = token_counts.clamp(min=0.5)
        tail_weights = token_counts[_HEAD_SIZE:] ** 0.75
        standard_normal = torch.randn(vocabulary_size, config.embedding, generator=generator)
        self.register_buffer("embedding", standard_normal * 0.05)
        self.register_buffer("output_bias", (token_counts / token_counts.sum()).log())
        self.register_buffer("squares", torch.full((vocabulary_size, 2), 1e-12))
        self.register_buffer("proposal", tail_weights / tail_weights.sum())

    def train_step(
        self,
        tokens: Tensor,
        layer_states: LayerStates,
        optimizer: torch.optim.Optimizer,
        learning_rate_scale: float,
    ) -> Tensor:
        """Take one step on `tokens` (time + 1, batch), update `layer_states`, and return the loss.

        `optimizer` updates the LSTM and the projection. Adagrad updates the rows of `embedding`
        and `output_bias` that the step uses, which are called the active rows.
        """
        negative_samples, log_expected_counts = self._draw_negative_samples()
        used_tokens = torch.cat([tokens.flatten(), negative_samples])
        active_tokens, row_indices = used_tokens.unique(return_inverse=True)
        active_embeddings = self.embedding[active_tokens].requires_grad_()
        active_biases = self.output_bias[active_tokens].requires_grad_()
        token_rows = row_indices[: tokens.numel()].view_as(tokens)
        negative_rows = row_indices[tokens.numel() :]
        target_rows = token_rows[1:].flatten()
        token_embeddings = embedding(token_rows, active_embeddings)

        # Native bfloat16 nearly doubles the speed. The weights stay in float32.
        with torch.autocast("cpu", enabled=tokens.is_cpu and has_native_bfloat16()):
            inputs = token_embeddings[:-1] * _INPUT_GAIN
            outputs = self._run_layers(inputs, layer_states).flatten(0, 1)
            negative_logits = linear(outputs, embedding(negative_rows, active_embeddings)).float()
        negative_biases = active_biases.index_select(0, negative_rows) - log_expected_counts
        negative_logits = negative_logits + negative_biases
        is_target = target_rows[:, None] == negative_rows
        negative_logits = negative_logits.masked_fill(is_target, -torch.inf)
        target_logits = (outputs * token_embeddings[1:].flatten(0, 1)).sum(1)
        target_logits = target_logits + active_biases.index_select(0, target_rows)
        logits = torch.cat([target_logits[:, None], negative_logits], 1)
        loss = -logits.log_softmax(1)[:, 0].mean()

        *dense_gradients, embedding_gradient, bias_gradient = torch.autograd.grad(
            loss, [*self.parameters(), active_embeddings, active_biases]
        )
        for parameter, gradient in zip(self.parameters(), dense_gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(self.parameters(), _MAX_GRADIENT_NORM)
        optimizer.param_groups[0]["lr"] = self.config.learning_rate * learning_rate_scale
        optimizer.step()
        self._apply_adagrad(active_tokens, embedding_gradient, bias_gradient, learning_rate_scale)
        return loss.detach()

    def export_weights(self) -> Weights:
        """Return the weights in their stored precision, in which they must also be evaluated."""
        weights = {"embedding": self.embedding}
        for index, layer in enumerate(self.layers):
            for name, parameter in layer.named_parameters():
                weights[name.replace("_l0", f"_l{index}")] = parameter
        weights["weight_ih_l0"] = weights["weight_ih_l0"] * _INPUT_GAIN
        if isinstance(self.projection, nn.Linear):
            weights["projection"] = self.projection.weight
        weights["output_bias"] = self.output_bias
        if self.config.compact:
            weights = {name: tensor.half() for name, tensor in weights.items()}
            row_scales = (self.embedding.abs().amax(1) / _INT8_MAX).half()
            quantized = (self.embedding / row_scales[:, None]).round().clamp(-_INT8_MAX, _INT8_MAX)
            weights["embedding_scale"] = row_scales
            weights["embedding"] = quantized.to(torch.int8)
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in weights.items()}

    def _apply_adagrad(
        self,
        tokens: Tensor,
        embedding_gradient: Tensor,
        bias_gradient: Tensor,
        learning_rate_scale: float,
    ) -> None:
        """Update the rows of `embedding` and `output_bias` that `tokens` index."""
        self.squares[tokens] += torch.stack(
            [embedding_gradient.square().mean(1), bias_gradient**2], 1
        )
        step_sizes = -learning_rate_scale * self.squares[tokens].rsqrt()
        embedding_update = embedding_gradient * step_sizes[:, :1] * _EMBEDDING_LEARNING_RATE
        bias_update = bias_gradient * step_sizes[:, 1] * _BIAS_LEARNING_RATE
        self.embedding.index_add_(0, tokens, embedding_update)
        self.output_bias.index_add_(0, tokens, bias_update)

    def _run_layers(self, activations: Tensor, layer_states: LayerStates) -> Tensor:
        """Map (time, batch, embedding) to the same shape, and update `layer_states`."""
        for index, layer in enumerate(self.layers):
            activations, (hidden, cell) = layer(
                self._apply_dropout(activations), layer_states[index]
            )
            layer_states[index] = (hidden.detach(), cell.detach())
        outputs: Tensor = self.projection(self._apply_dropout(activations))
        return outputs

    def _apply_dropout(self, activations: Tensor) -> Tensor:
        if not self.config.dropout:
            return activations
        keep_mask = torch.rand(activations.shape, generator=self.generator) >= self.config.dropout
        return activations * keep_mask.to(activations.device) / (1 - self.config.dropout)

    def _draw_negative_samples(self) -> tuple[Tensor, Tensor]:
        """Return the samples' token ids, and the log of each one's expected count in a draw."""
        device = self.embedding.device
        vocabulary_size = len(self.embedding)
        if vocabulary_size <= _HEAD_SIZE + _TAIL_SAMPLE_COUNT:
            all_tokens = torch.arange(vocabulary_size, device=device)
            return all_tokens, torch.zeros(vocabulary_size, device=device)
        tail_indices = torch.multinomial(
            self.proposal.cpu(), _TAIL_SAMPLE_COUNT, replacement=True, generator=self.generator
        )
        samples = torch.cat([torch.arange(_HEAD_SIZE), tail_indices + _HEAD_SIZE]).to(device)
        tail_log_counts = (self.proposal[tail_indices] * _TAIL_SAMPLE_COUNT).log()
        return samples, torch.cat([torch.zeros(_HEAD_SIZE, device=device), tail_log_counts])
