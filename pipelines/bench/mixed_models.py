"""Draws meta-device models that mix TorchRec's features, each with its planner's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import DataType, KeyedJaggedTensor, PoolingType, optim
from torchrec.distributed import embedding, embeddingbag, fbgemm_qcomm_codec
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.fused_embedding import FusedEmbeddingCollectionSharder
from torchrec.distributed.fused_embeddingbag import FusedEmbeddingBagCollectionSharder
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.planner import ParameterConstraints, Topology, storage_reservations
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.shard_estimators import (
    EmbeddingPerfEstimator,
    EmbeddingStorageEstimator,
)
from torchrec.distributed.planner.types import CustomTopologyData
from torchrec.distributed.quant_embedding import QuantEmbeddingCollectionSharder
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.distributed.types import BoundsCheckMode, CacheParams, PipelineType
from torchrec.modules import fused_embedding_modules, mc_embedding_modules, mc_modules
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quant

META = torch.device("meta")
SAMPLES = 64  # in a sample batch
CLUSTERS = [(2, 2, 1), (4, 2, 1), (4, 4, 1), (8, 4, 1), (8, 8, 1), (8, 2, 2), (16, 4, 2)]
KINDS = [
    *(f"{kind} bags" for kind in ("plain", "weighted", "processed", "fused", "managed")),
    *(f"{kind} sequences" for kind in ("plain", "fused", "managed")),
]
OPTIMIZERS = {
    EmbOptimType.EXACT_SGD: torch.optim.SGD,
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: optim.RowWiseAdagrad,
    EmbOptimType.EXACT_ADAGRAD: torch.optim.Adagrad,
    EmbOptimType.ADAM: torch.optim.Adam,
    EmbOptimType.LARS_SGD: optim.LarsSGD,
    EmbOptimType.LAMB: optim.LAMB,
    EmbOptimType.PARTIAL_ROWWISE_ADAM: optim.PartialRowWiseAdam,
    EmbOptimType.PARTIAL_ROWWISE_LAMB: optim.PartialRowWiseLAMB,
}


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    dim: int
    dtype: DataType
    is_mean: bool


@dataclass(frozen=True)
class Module:
    kind: str
    tables: dict[str, Table]
    optimizer: EmbOptimType
    is_attached: bool  # otherwise the optimizer is the sharder's


class MixedModel:
    """Everything but the sizes of the memories, which `arguments` takes."""

    def __init__(self, seed: int) -> None:
        self._random = draw = Random(seed)
        self.device = "cpu" if draw.random() < 0.2 else "cuda"
        self.ranks, self.local_size, self.pod_size = draw.choice(CLUSTERS)
        self.batch_size = draw.choice([128, 512, 2048, 4096])
        self.is_inference = draw.random() < 0.2
        self.is_quantized = self.is_inference and draw.random() < 0.7
        self.pipeline = draw.choice(list(PipelineType))
        self.counts_outputs = draw.random() < 0.3
        self.reservation = draw.choice(["default", "default", "heuristic", "fixed", "absolute"])
        self.percentage = {"default": 0.15, "absolute": 0}.get(
            self.reservation, draw.choice([0.05, 0.25])
        )
        self.fused_params = self._draw_fused_params()
        self.sharders = self._draw_sharders()
        self.modules = self._draw_modules()
        self.is_variable = not self.is_inference and draw.random() < 0.2
        names = dict.fromkeys(name for module in self.modules.values() for name in module.tables)
        self.constraints = {name: self._draw_constraints(name) for name in names}
        self.model = torch.nn.ModuleDict({p: self._build(p, m) for p, m in self.modules.items()})
        self.model["dense"] = torch.nn.Linear(1024, draw.choice([16, 4096]), device=META)
        self.batch = self._draw_batch() if not self.is_variable and draw.random() < 0.3 else None

    def _draw_fused_params(self) -> dict[str, Any]:
        draw, params = self._random, dict[str, Any]()
        if not self.is_inference:
            params["optimizer"] = draw.choice(list(OPTIMIZERS))
        if draw.random() < 0.15:
            params["cache_load_factor"] = draw.choice([0.05, 0.3])
        if self.pipeline == PipelineType.TRAIN_PREFETCH_SPARSE_DIST and not self.is_inference:
            params["prefetch_pipeline"] = True
        return params

    def _draw_sharders(self) -> list[Any]:
        params, codecs = self.fused_params, None
        if self.is_quantized:
            kinds = QuantEmbeddingBagCollectionSharder, QuantEmbeddingCollectionSharder
            return [kind(fused_params=params) for kind in kinds]
        if self._random.random() < 0.3:
            types = (fbgemm_qcomm_codec.CommType[name] for name in ("FP16", "BF16", "FP8"))
            forward, backward = self._random.sample(list(types), 2)
            config = fbgemm_qcomm_codec.QCommsConfig(forward, backward)
            codecs = fbgemm_qcomm_codec.get_qcomm_codecs_registry(config)
        bags = embeddingbag.EmbeddingBagCollectionSharder(params, codecs)
        sequences = embedding.EmbeddingCollectionSharder(params, codecs)
        return [
            bags,
            sequences,
            FeatureProcessedEmbeddingBagCollectionSharder(bags),
            FusedEmbeddingBagCollectionSharder(qcomm_codecs_registry=codecs),
            FusedEmbeddingCollectionSharder(qcomm_codecs_registry=codecs),
            ManagedCollisionEmbeddingBagCollectionSharder(bags),
            ManagedCollisionEmbeddingCollectionSharder(sequences),
        ]

    def _draw_modules(self) -> dict[str, Module]:
        draw, modules = self._random, {}
        kinds = [kind for kind in KINDS if not self.is_inference or kind.startswith("plain")]
        if self.device == "cpu":  # where TorchRec's planner has no sharding type for them
            kinds = [kind for kind in kinds if not kind.startswith("managed")]
        dtypes = [DataType.FP32, DataType.FP32, DataType.FP16, DataType.BF16]
        if self.is_quantized:
            dtypes = [DataType.INT8, DataType.INT4, DataType.FP16]
        count, shares_names = draw.randint(1, 4), draw.random() < 0.4
        for path in (f"m{number}" for number in range(count)):
            kind, tables = draw.choice(kinds), {}
            dims, dtype = [16, 32, 64, 96, 128, 256, 512], draw.choice(dtypes)
            dims = dims if kind.endswith("bags") else [draw.choice(dims)]
            for number in range(math.ceil(draw.randint(8, 12) / count)):
                name = f"t{number}" if shares_names else f"{path}t{number}"
                tables[name] = Table(
                    name,
                    rows=16 * round(10 ** draw.uniform(2.5, 6.5)),
                    dim=draw.choice(dims),
                    dtype=dtype if draw.random() < 0.8 else draw.choice(dtypes),
                    is_mean=kind == "plain bags" and draw.random() < 0.15,
                )
            is_attached = not self.is_inference and (draw.random() < 0.6 or "fused" in kind)
            own = draw.choice(list(OPTIMIZERS)[: 3 if "fused" in kind else None])
            common = self.fused_params.get("optimizer", EmbOptimType.EXACT_SGD)
            modules[path] = Module(kind, tables, own if is_attached else common, is_attached)
        return modules

    def _allowed_types(self, name: str) -> list[str]:
        """Those that TorchRec's planner offers, and runs correctly, for all tables of the name."""
        types = ["table_wise", "column_wise"] + ["row_wise"] * (self.device == "cuda")
        owners = [module for module in self.modules.values() if name in module.tables]
        if all(m.kind.endswith("bags") for m in owners) and not self.is_inference:
            types += ["table_column_wise"] + ["table_row_wise"] * (self.device == "cuda")
        if any(m.kind.startswith("managed") for m in owners):
            types = ["row_wise"]
        is_mean = any(module.tables[name].is_mean for module in owners)
        return [kind for kind in types if not (is_mean and "row" in kind)]

    def _draw_constraints(self, name: str) -> ParameterConstraints:
        draw = self._random
        factors = [draw.choice([0.5, 1, 1, 3, 10, 40]) for _ in range(draw.choice([1, 1, 1, 2, 3]))]
        own = ParameterConstraints(pooling_factors=factors)
        if self.is_variable:
            own.batch_sizes = [self.batch_size // draw.choice([1, 2, 16]) for _ in factors]
        if draw.random() < 0.25 and (types := self._allowed_types(name)):
            own.sharding_types = draw.sample(types, draw.randint(1, len(types)))
        if draw.random() < 0.2 and self.device == "cuda":
            kernel = "quant" if self.is_quantized else "fused"
            kernels = [kernel, f"{kernel}_uvm", f"{kernel}_uvm_caching"]
            own.compute_kernels = draw.sample(kernels, draw.randint(1, 2))
        if draw.random() < 0.15:
            own.min_partition = draw.choice([32, 64, 128])
        if draw.random() < 0.15 and not self.is_quantized:
            precision = draw.choice([None, None, DataType.FP16, DataType.FP32])
            own.cache_params = CacheParams(
                load_factor=draw.choice([None, 0.1, 0.5]), precision=precision
            )
        if draw.random() < 0.1:
            own.stochastic_rounding, own.bounds_check_mode = False, BoundsCheckMode.NONE
        if draw.random() < 0.1:
            own.output_dtype = draw.choice([DataType.FP16, DataType.FP32])
        return own

    def _features(self, path: str, name: str) -> list[str]:
        return [f"{path}_{name}_{i}" for i in range(len(self.constraints[name].pooling_factors))]

    def _build(self, path: str, module: Module) -> Any:
        variant, is_pooled = module.kind.split()[0], module.kind.endswith("bags")
        configs: list[Any] = []
        for t in module.tables.values():
            shape = t.rows, t.dim, t.name, t.dtype, self._features(path, t.name)
            pooling = PoolingType.MEAN if t.is_mean else PoolingType.SUM
            configs.append(
                torchrec.EmbeddingBagConfig(*shape, pooling=pooling)
                if is_pooled
                else torchrec.EmbeddingConfig(*shape)
            )
        built: Any
        if self.is_quantized:
            options: Any = {"device": META, "quant_state_dict_split_scale_bias": True}
            if is_pooled:
                return quant.EmbeddingBagCollection(configs, False, **options)
            return quant.EmbeddingCollection(configs, **options)
        if variant == "fused":
            fused = fused_embedding_modules
            kind = (
                fused.FusedEmbeddingBagCollection if is_pooled else fused.FusedEmbeddingCollection
            )
            built = kind(configs, OPTIMIZERS[module.optimizer], {"lr": 0.1}, device=META)
            return built
        if is_pooled:
            is_weighted = variant in ("weighted", "processed")
            built = torchrec.EmbeddingBagCollection(configs, is_weighted, META)
        else:
            built = torchrec.EmbeddingCollection(configs, META)
        if module.is_attached:
            _apply_optimizer_in_backward(
                OPTIMIZERS[module.optimizer], built.parameters(), {"lr": 0.1}
            )
        if variant == "processed":
            lengths = {feature: 40 for config in configs for feature in config.feature_names}
            processors = PositionWeightedModuleCollection(lengths)
            built = FeatureProcessedEmbeddingBagCollection(built, processors)
        if variant == "managed":
            policy = mc_modules.DistanceLFU_EvictionPolicy()
            maps: Any = {
                c.name: mc_modules.MCHManagedCollisionModule(
                    c.num_embeddings, META, policy, 1, buckets=self.ranks
                )
                for c in configs
            }
            collection = mc_modules.ManagedCollisionCollection(maps, configs)
            if is_pooled:
                return mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(
                    built, collection
                )
            return mc_embedding_modules.ManagedCollisionEmbeddingCollection(built, collection)
        return built

    def _draw_batch(self) -> KeyedJaggedTensor:
        """Has exactly the constraints' pooling factors, and ids that favour the first rows."""
        generator = torch.Generator().manual_seed(self._random.getrandbits(32))
        keys, lengths, ids = [], [], []
        for path, module in self.modules.items():
            for table in module.tables.values():
                keys += self._features(path, table.name)
                for factor in self.constraints[table.name].pooling_factors:
                    lengths.append((torch.arange(SAMPLES + 1) * factor).long().diff())
                    uniform = torch.rand(int(SAMPLES * factor), generator=generator)
                    ids.append((table.rows**uniform).long() % table.rows)
        return KeyedJaggedTensor(keys, torch.cat(ids), lengths=torch.cat(lengths))

    def storage_estimator(self, topology: Topology) -> EmbeddingStorageEstimator:
        return EmbeddingStorageEstimator(
            topology, self.constraints, self.pipeline, self.counts_outputs, self.is_inference
        )

    def _storage_reservation(self) -> Any:
        kinds = storage_reservations
        if self.reservation == "absolute":
            return kinds.FixedAbsoluteStorageReservation(2**30)
        if self.reservation == "fixed":
            return kinds.FixedPercentageStorageReservation(self.percentage)
        if self.is_inference:
            return kinds.InferenceStorageReservation(self.percentage)
        return kinds.HeuristicalStorageReservation(self.percentage)

    def arguments(self, hbm: Sequence[int], ddr: Sequence[int]) -> dict[str, Any]:
        """Returns new arguments for either planner, given each rank's memory."""
        sizes = {"hbm_cap": list(hbm), "ddr_cap": list(ddr)}
        differ = {key: own for key, own in sizes.items() if len(set(own)) > 1}
        topology = Topology(
            self.ranks,
            self.device,
            hbm[0],
            ddr[0],
            local_world_size=self.local_size,
            pod_size=self.pod_size,
            custom_topology_data=CustomTopologyData(differ, self.ranks) if differ else None,
        )
        estimators = [
            EmbeddingPerfEstimator(topology, self.constraints, self.is_inference),
            self.storage_estimator(topology),
        ]
        return {
            "topology": topology,
            "batch_size": self.batch_size,
            "constraints": self.constraints,
            "storage_reservation": self._storage_reservation(),
            "enumerator": EmbeddingEnumerator(
                topology, self.batch_size, self.constraints, estimators
            ),
        }
