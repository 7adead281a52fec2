"""Keep models on a worker's device between jobs, within a memory limit."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

import torch

from stimlab.errors import NotFoundError, StimlabError
from stimlab.models.engine.adaptation import Adapter
from stimlab.models.engine.loader import can_stack_models, load_network
from stimlab.models.engine.network import Network
from stimlab.models.manifest import RecurrentConfig
from stimlab.models.store import Ensemble, Store

type ModelGroup = tuple[str, ...]  # the models that run as one network

_DEFAULT_CPU_MEMORY_MB = 6000


class CacheKey(NamedTuple):
    ensemble_hash: str
    models: ModelGroup
    kind: type


class ModelCache:
    def __init__(self, store: Store, device: torch.device, memory_mb: float | None) -> None:
        self.store = store
        self.device = device
        self._max_bytes = (memory_mb or _DEFAULT_CPU_MEMORY_MB) * 1e6
        if device.type == "cuda" and not memory_mb:
            self._max_bytes = torch.cuda.get_device_properties(device).total_memory / 2
        self._entries = OrderedDict[CacheKey, Network | Adapter]()  # least recently used first
        self._names_by_hash: dict[str, str] = {}
        self._unstackable_hashes: set[str] = set()

    def get_ensemble(self, ensemble_hash: str) -> Ensemble:
        """The manifest is read each time, because its directory may be renamed or replaced."""
        with suppress(KeyError, StimlabError):
            named_ensemble = self.store.get(self._names_by_hash[ensemble_hash])
            if named_ensemble.manifest.hash == ensemble_hash:
                return named_ensemble
        ensemble = self.store.find(ensemble_hash)
        if ensemble is None:
            raise NotFoundError("The job's ensemble has been removed.")
        self._names_by_hash[ensemble_hash] = ensemble.name
        return ensemble

    def get_model_groups(self, ensemble: Ensemble) -> list[ModelGroup]:
        """Return one group of all models if they can be stacked, or else one for each model."""
        manifest = ensemble.manifest
        if (
            len(manifest.models) * manifest.architecture.loaded_bytes <= self._max_bytes
            and manifest.hash not in self._unstackable_hashes
            and can_stack_models(manifest.architecture, self.device)
        ):
            return [tuple(manifest.models)]
        return [(model,) for model in manifest.models]

    def get_network(self, ensemble: Ensemble, models: ModelGroup) -> Network:
        return self._get_entry(
            ensemble, models, Network, lambda: load_network(ensemble, models, self.device)
        )

    def get_adapter(self, ensemble: Ensemble, model: str) -> Adapter:
        architecture = ensemble.manifest.architecture
        assert isinstance(architecture, RecurrentConfig)
        return self._get_entry(
            ensemble,
            (model,),
            Adapter,
            lambda: Adapter(architecture, ensemble.load_weights(model), self.device),
        )

    def preload_ensemble(self, name: str) -> None:
        """Load as many of the ensemble's models as fit."""
        ensemble = self.store.get(name)
        max_model_count = int(self._max_bytes // ensemble.manifest.architecture.loaded_bytes)
        for models in self.get_model_groups(ensemble)[:max_model_count]:
            self.get_network(ensemble, models)

    def evict_except(self, ensemble: Ensemble, models: ModelGroup) -> bool:
        """Evict all other models, and return whether there were any."""
        keys = [key for key in self._entries if key[:2] != (ensemble.manifest.hash, models)]
        for key in keys:
            del self._entries[key]
        return bool(keys)

    def disable_stacking(self, ensemble: Ensemble) -> None:
        self._unstackable_hashes.add(ensemble.manifest.hash)
        self._entries.clear()

    def _get_entry[Entry: (Network, Adapter)](
        self, ensemble: Ensemble, models: ModelGroup, kind: type, load: Callable[[], Entry]
    ) -> Entry:
        key = CacheKey(ensemble.manifest.hash, models, kind)
        if key not in self._entries:
            required_bytes = len(models) * ensemble.manifest.architecture.loaded_bytes
            while self._entries and self._count_bytes() + required_bytes > self._max_bytes:
                del self._entries[self._choose_eviction(key.ensemble_hash)]
            self._entries[key] = load()
        self._entries.move_to_end(key)
        return cast(Entry, self._entries[key])

    def _choose_eviction(self, ensemble_hash: str) -> CacheKey:
        """Return the least recently used entry of another ensemble, or else the most recent one.

        An ensemble's models are used in a cycle, where LRU eviction would miss on every model.
        """
        other_keys = (key for key in self._entries if key.ensemble_hash != ensemble_hash)
        return next(other_keys, next(reversed(self._entries)))

    def _count_bytes(self) -> int:
        return sum(
            len(key.models) * entry.architecture.loaded_bytes
            for key, entry in self._entries.items()
        )
