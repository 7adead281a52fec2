"""Networks whose state depends only on the preceding tokens, so that stimuli share prefixes."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from stimlab.models.engine.batch import Batch
from stimlab.models.engine.network import HiddenStates, Network, NetworkOutput, Predictions
from stimlab.models.engine.softmax import ProgressCallback
from stimlab.models.engine.tree import PrefixTree
from stimlab.models.sequences import Ints, Sequences, concatenate_ranges


class AutoregressiveNetwork(Network):
    @abstractmethod
    def encode_tree(
        self, tree: PrefixTree, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the softmax's input and the states of `layers`, each (nodes, models, width)."""

    def run_forward_pass(
        self,
        batch: Batch,
        layers: Sequence[int],
        boundary_correction: bool,
        progress_callback: ProgressCallback,
    ) -> NetworkOutput:
        tree = batch.tree
        stimuli = batch.stimuli
        outputs, layer_states = self.encode_tree(tree, layers, progress_callback)

        # Nodes that occur only in baselines need no softmax.
        stimulus_nodes = tree.token_nodes[: len(stimuli.tokens)]
        is_scored = np.bincount(stimulus_nodes) > 0
        scored_nodes = np.flatnonzero(is_scored)
        node_rows = np.cumsum(is_scored) - 1
        outputs = outputs[self.to_tensor(scored_nodes)]
        log_partition, entropy, group_probabilities = self.softmax.normalize(
            outputs, progress_callback
        )

        parent_rows = self.to_tensor(node_rows[tree.parents[scored_nodes]])
        node_tokens = self.to_tensor(tree.tokens[scored_nodes])
        logits = self.softmax.compute_token_logits(outputs[parent_rows], node_tokens)
        token_rows = self.to_tensor(node_rows[stimulus_nodes])
        surprisal = (log_partition[parent_rows] - logits)[token_rows]
        surprisal.index_fill_(0, self.to_tensor(stimuli.starts), 0)

        predictions = None
        if batch.prediction_positions is not None:
            context_ends = batch.get_token_indices(batch.prediction_positions) - 1
            rows = token_rows[self.to_tensor(context_ends)]
            predictions = Predictions(outputs[rows], log_partition[rows])
        hidden_states = HiddenStates(layer_states, self.to_tensor(tree.token_nodes))
        output = NetworkOutput(surprisal, entropy[token_rows], hidden_states, predictions)
        if boundary_correction and self.softmax.token_groups is not None:
            return output._replace(group_probabilities=group_probabilities[token_rows])
        return output

    def compute_hidden_states(
        self, batch: Batch, layers: Sequence[int], progress_callback: ProgressCallback
    ) -> HiddenStates:
        _, layer_states = self.encode_tree(batch.tree, layers, progress_callback)
        return HiddenStates(layer_states, self.to_tensor(batch.tree.token_nodes))

    def encode_gaps(
        self, texts: Sequences, positions: Ints, progress_callback: ProgressCallback
    ) -> Tensor:
        contexts = Sequences(texts.tokens[concatenate_ranges(texts.starts, positions)], positions)
        tree = PrefixTree.from_sequences(contexts)
        outputs, _ = self.encode_tree(tree, (), progress_callback)
        return outputs[self.to_tensor(tree.token_nodes[contexts.starts + positions - 1])]
