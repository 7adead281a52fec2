"""Load a model of the `transformers` library, and separate its layers from its softmax."""

import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, fx, nn
from torch.nn.utils import parametrize
from transformers.activations import NewGELUActivation
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from stimlab.errors import StimlabError
from stimlab.models.manifest import CONFIG_KEY, Family, TransformerConfig
from stimlab.models.store import Weights

type TensorFunction = Callable[[Tensor], Tensor]
type LinearFactory = Callable[[Tensor, Tensor | None], TensorFunction]

MODEL_CLASSES: dict[Family, Any] = {
    "causal": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
    "masked": transformers.MODEL_FOR_MASKED_LM_MAPPING,
}
_FLOAT64_BLOCK_SIZE = 2**19  # the weights of a linear layer that are converted at once
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def build_model(family: Family, config: Any, directory: str | None, **source: Any) -> Any:
    """Only the library's own classes are used, so no code that comes with a model is executed."""
    if getattr(config, "quantization_config", None):
        raise StimlabError("its weights are quantized. Add the original model instead.")
    # A configuration can name kernels on the Hub, which the library would download and execute.
    config._attn_implementation = None
    config._experts_implementation = None
    model, report = MODEL_CLASSES[family][type(config)].from_pretrained(
        directory, config=config, dtype=torch.float32, output_loading_info=True, **source
    )
    if missing := sorted(report["missing_keys"]):  # the library would initialize them randomly
        raise StimlabError(f"it lacks weights that a language model needs, such as {missing[0]}.")
    return model.eval().requires_grad_(False)


class HeadlessModel:
    """A library model that stops before its output layer, whose weights it exposes."""

    def __init__(
        self,
        architecture: TransformerConfig,
        weights: Weights,
        device: torch.device,
        make_linear: LinearFactory,
    ) -> None:
        fields = json.loads(weights[CONFIG_KEY].tobytes(), object_hook=_decode_infinity)
        config = transformers.AutoConfig.for_model(**fields)
        tensors = {
            name: torch.from_numpy(array) for name, array in weights.items() if name != CONFIG_KEY
        }
        self.config = config.get_text_config()
        self.dtype = torch.float64 if architecture.float64 else torch.float32
        self._layer_count = architecture.layers
        self._model = build_model(architecture.family, config, None, state_dict=tensors).to(device)
        self._head_call = threading.local()  # threads run the model concurrently

        head = self._model.get_output_embeddings()
        self.output_weight: Tensor = head.weight.detach()
        self.output_bias: Tensor = head.weight.new_zeros(len(head.weight))
        if head.bias is not None:
            self.output_bias = head.bias.detach()
        self.logit_transform = _trace_logit_transform(self._model)
        self._omits_input_state = _omits_input_state(self._model)
        if architecture.float64:
            enable_float64(self._model)
        elif not architecture.library_forward:
            _replace_layers(self._model, make_linear)
        head.forward = self._record_head_input

    def encode_tokens(self, tokens: Tensor, layers: Sequence[int], **inputs: Any) -> list[Tensor]:
        """Map `tokens` (rows, length) to the softmax's input and the states of `layers`.

        Each is (rows, length, 1, width), where 1 is the model axis.
        """
        outputs = self._model(tokens, output_hidden_states=any(layers), **inputs)
        states = [vars(self._head_call).pop("inputs")]
        for layer in layers:
            if layer == 0:
                states.append(self._model.get_input_embeddings()(tokens))
            elif self._omits_input_state:  # the last state follows the final normalization
                states.append(outputs.hidden_states[layer - 1 if layer < self._layer_count else -1])
            else:
                states.append(outputs.hidden_states[layer])
        return [values.float()[:, :, None] for values in states]

    def _record_head_input(self, inputs: Tensor) -> Tensor:
        self._head_call.inputs = inputs
        return inputs[..., :1].clone()  # a placeholder for the logits


def enable_float64(model: Any) -> None:
    """Make `model` compute as `model.double()` would, while its weights stay in float32.

    Each weight is converted when it is used, so the model needs little additional memory.
    """
    model.set_experts_implementation("eager")  # the grouped products have no float64 kernels
    forward = model.forward

    def forward_in_float64(*args: Any, **kwargs: Any) -> Any:
        with _Float64Constants():
            return forward(*args, **kwargs)

    model.forward = forward_in_float64
    for module in list(model.modules()):
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_floating_point():
                setattr(module, name, buffer.double())
        if module is model.get_input_embeddings():  # only the rows in use are converted
            module.register_forward_hook(lambda _module, _inputs, outputs: outputs.double())
            continue
        if type(module) is nn.Linear:
            module.forward = _Float64Linear(module.weight, module.bias)  # type: ignore[assignment]
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, _Float64Cast(), unsafe=True)


class _Float64Constants(torch.overrides.TorchFunctionMode):
    """XGLM fills a tensor of the default type with the lowest float64, which would overflow.

    Unlike `torch.set_default_dtype`, this affects only the current thread.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.full and isinstance(args[-1], float):
            kwargs = {"dtype": torch.float64, **(kwargs or {})}
        return function(*args, **(kwargs or {}))


class _Float64Cast(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.double()


class _Float64Linear:
    """Converts its weight in blocks, because an output layer can be half of a model."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._block_rows = (
            max(1, _FLOAT64_BLOCK_SIZE // weight.shape[1]) if weight.is_cpu else len(weight)
        )
        self._bias = bias

    def __call__(self, inputs: Tensor) -> Tensor:
        # Small results that outlive the converted blocks would fragment the heap.
        outputs = inputs.new_empty(*inputs.shape[:-1], len(self._weight))
        for start in range(0, len(self._weight), self._block_rows):
            rows = slice(start, start + self._block_rows)
            outputs[..., rows] = inputs @ self._weight[rows].double().T
        return outputs if self._bias is None else outputs + self._bias


def _decode_infinity(fields: dict[str, Any]) -> Any:
    """The library writes a float that JSON lacks as {"__float__": "Infinity"}."""
    return float(fields["__float__"]) if "__float__" in fields else fields


def _replace_layers(model: Any, make_linear: LinearFactory) -> None:
    """Replace the linear layers, except the output layer, with faster ones."""
    head = model.get_output_embeddings()
    for name, module in list(model.named_modules()):
        if type(module) in (nn.Linear, Conv1D) and module is not head:
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            module.forward = make_linear(weight, module.bias)
            module.weight = nn.Parameter(weight.new_empty(0), requires_grad=False)
        elif isinstance(module, NewGELUActivation):  # the same function in one pass, not seven
            model.set_submodule(name, nn.GELU("tanh"))


def _trace_logit_transform(model: Any) -> TensorFunction | None:
    """Return what `model` applies to its output layer's logits, such as a soft cap, if anything."""
    graph = fx.Graph()
    logits = fx.Proxy(graph.placeholder("logits"), fx.proxy.GraphAppendingTracer(graph))
    with model.get_output_embeddings().register_forward_hook(lambda *_: logits):
        graph.output(_run_short_text(model).logits.node)
    transform = fx.GraphModule(nn.Module(), graph)
    values = torch.linspace(-100, 100, 9)
    return None if torch.equal(transform(values.clone()), values) else transform


def _omits_input_state(model: Any) -> bool:
    """Return whether `hidden_states` begins with the first layer's output, as Mamba's does."""
    layers = [
        module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)
    ]
    if not layers:
        return False
    layer_outputs = []
    with layers[0].register_forward_hook(
        lambda _module, _inputs, output: layer_outputs.append(output)
    ):
        first_state = _run_short_text(model, output_hidden_states=True).hidden_states[0]
    return any(output is first_state for output in layer_outputs)


def _run_short_text(model: Any, **inputs: Any) -> Any:
    return model(
        torch.zeros(1, 8, dtype=torch.long, device=model.device), use_cache=False, **inputs
    )
