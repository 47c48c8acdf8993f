"""The training loop. Gradient compression takes one line of it, the call to compress."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from autoshard_torch.compression import compress
from autoshard_torch.resnet import checkpoints, images
from autoshard_torch.resnet.distributed import RankInfo, all_gather
from autoshard_torch.resnet.logger import RunLogger
from autoshard_torch.resnet.models import MODELS
from autoshard_torch.resnet.options import saves
from autoshard_torch.resnet.recipes import RECIPES, Schedule

Examples = Iterator[tuple[torch.Tensor, torch.Tensor]]


@dataclass
class Progress:
    name: str
    iteration: int = 0
    loss: float = math.nan
    best_top1: float = 0


@dataclass
class StepTotals:
    """Sums of the metrics and times of some steps."""

    iterations: int = 0
    loss: float = 0
    accuracy: float = 0
    skipped: int = 0
    seconds: float = 0
    exchange_s: float = 0
    coding_s: float = 0

    def add(self, other: StepTotals) -> None:
        for key, value in vars(other).items():
            vars(self)[key] += value

    def times(self, batch: int) -> dict[str, Any]:
        ms = 1e3 / self.iterations
        return {
            "iterations": self.iterations,
            "seconds": self.seconds,
            "ms_per_iteration": self.seconds * ms,
            "samples_per_second": self.iterations * batch / self.seconds,
            "phases_ms": {
                "computation": (self.seconds - self.exchange_s) * ms,
                "coding": self.coding_s * ms,
                "communication": (self.exchange_s - self.coding_s) * ms,
            },
        }


class Trainer:
    def __init__(self, options: argparse.Namespace, rank_info: RankInfo):
        o = self.options = options
        self.rank_info = rank_info
        self.recipe = RECIPES[o.model]
        self.global_batch = o.batch_size * rank_info.world_size * o.grads_accumulated
        if o.data_dir is None:
            self.data = images.generate(o.data_name, held_out=o.batch_size * rank_info.world_size)
        else:
            self.data = images.read(o.data_name, Path(o.data_dir), o.distortions)
        samples = len(self.data.train)
        self.iterations = o.num_batches or math.ceil(o.num_epochs * samples / self.global_batch)
        if not o.eval_during_training_every_n_steps:
            o.eval_during_training_every_n_steps = math.ceil(samples / self.global_batch)
        o.num_classes = o.num_classes or self.data.classes
        if o.num_classes < self.data.classes:
            raise ValueError(f"--num_classes is too low for the data's {self.data.classes} classes")
        if o.piecewise_learning_rate_schedule:
            self.schedule = Schedule.parse(o.piecewise_learning_rate_schedule)
        else:  # accumulated gradients are summed, so they do not scale the learning rate
            self.schedule = self.recipe.schedule(o.lr, o.batch_size * rank_info.world_size)

        torch.manual_seed(o.seed)
        self.model = MODELS[o.model](o.num_classes).to(rank_info.device)
        if o.load_checkpoint_path and rank_info.rank == 0:
            checkpoints.load_weights(self.model, Path(o.load_checkpoint_path))
        self.ddp = DistributedDataParallel(self.model)
        self.ddp.broadcast_buffers = False  # only evaluation syncs batch norm statistics
        self.compression = compress(self.ddp, o.grace_config, seed=o.seed)
        self.optimizer = self._make_optimizer()

        name = f"{o.experiment_name or o.model}-{time.strftime('%m-%d-%H-%M-%S')}"
        self.progress = Progress(all_gather(name)[0])
        self.setup = {key: vars(o)[key] for key in ("model", "num_classes", "optimizer", "seed")}
        self.setup |= {
            "ranks": rank_info.world_size,
            "global_batch_size": self.global_batch,
            "samples": samples,
        }
        self.setup["compression"] = self.compression.label
        self.folder = o.train_dir or (
            checkpoints.new_folder(self.progress.name) if saves(o) else ""
        )
        self.timer = checkpoints.Timer(o.save_seconds)
        if self.folder and (saved := checkpoints.load(self.folder, self.setup)):
            self.progress = Progress(**saved["progress"])
            self.model.load_state_dict(saved["model"])
            self.compression.load_state_dict(saved["compression"])
            groups = self.optimizer.state_dict()["param_groups"]  # from the options, not the file
            self.optimizer.load_state_dict({**saved["optimizer"], "param_groups": groups})
        self.logger = RunLogger(o, self.progress.name, rank_info.rank == 0, self.progress.iteration)

    def _make_optimizer(self) -> torch.optim.SGD:
        o = self.options
        momentum = 0 if o.optimizer == "sgd" else o.momentum
        return torch.optim.SGD(
            self.model.parameters(),
            momentum=momentum,
            nesterov=o.optimizer == "momentum" and momentum > 0,
            weight_decay=0 if self.recipe.decays_in_loss else o.weight_decay,
        )

    def _l2_penalty(self) -> torch.Tensor | float:
        if not self.recipe.decays_in_loss:
            return 0
        layers = (m for m in self.model.modules() if not isinstance(m, torch.nn.BatchNorm2d))
        squares = sum(p.square().sum() for m in layers for p in m.parameters(recurse=False))
        return float(self.options.weight_decay) / 2 * squares

    def _examples(self, source: images.Images, first: int, end: int, seed: int | None) -> Examples:
        """Yields this rank's share of the positions `first` to `end` of the image stream."""
        size, device = self.options.batch_size, self.rank_info.device
        starts = range(first + self.rank_info.rank * size, end, self.rank_info.world_size * size)
        batches = images.Batches(source, starts, size, seed)
        moments = torch.tensor([self.recipe.mean, self.recipe.std], device=device)
        mean, std = 255 * moments.view(2, 3, 1, 1)
        for batch in DataLoader(batches, batch_size=None, num_workers=self.options.workers):
            if isinstance(batch, ValueError):
                raise batch
            yield (batch[0].to(device) - mean) / std, batch[1].to(device)

    def _epoch(self) -> float:
        return float(self.progress.iteration * self.global_batch / len(self.data.train))

    def _micro_batch(self, examples: Examples) -> torch.Tensor:
        x, labels = next(examples)
        logits = self.ddp(x)
        loss = cross_entropy(logits, labels)
        torch.autograd.backward(loss + self._l2_penalty())
        return torch.stack([loss.detach(), (logits.argmax(1) == labels).float().mean()])

    def _step(self, examples: Examples) -> StepTotals:
        started, micro_batches = time.perf_counter(), self.options.grads_accumulated
        self.optimizer.param_groups[0]["lr"] = self.schedule.at(self._epoch())
        self.optimizer.zero_grad()
        with self.ddp.no_sync():
            scores = sum(self._micro_batch(examples) for _ in range(micro_batches - 1))
        scores = scores + self._micro_batch(examples)
        latest = self.compression.latest
        if not latest.overflowed:
            self.optimizer.step()
        loss, accuracy = (scores / micro_batches).tolist()  # this synchronizes a GPU
        seconds = time.perf_counter() - started
        self.progress.iteration += 1
        self.logger.log_exchange(self.progress.iteration, self.compression, seconds)
        skipped = int(latest.overflowed)
        return StepTotals(1, loss, accuracy, skipped, seconds, latest.exchange_s, latest.coding_s)

    def _all_reduce(self, *values: float) -> list[float]:
        """Sums each value over the ranks."""
        sums = torch.tensor(values, dtype=torch.float64, device=self.rank_info.device)
        dist.all_reduce(sums)
        return list(sums.tolist())

    def _scores(self, totals: StepTotals) -> dict[str, float]:
        count = totals.iterations * self.rank_info.world_size
        loss, accuracy = self._all_reduce(totals.loss / count, totals.accuracy / count)
        return {"loss": loss, "accuracy": accuracy, "lr": self.optimizer.param_groups[0]["lr"]}

    def _evaluate(self) -> dict[str, float]:
        for buffer in self.model.buffers():
            dist.broadcast(buffer, 0)
        count = math.ceil(self.options.num_eval_epochs * len(self.data.held_out))
        loss = correct = 0.0
        self.model.eval()
        with torch.no_grad():
            for x, labels in self._examples(self.data.held_out, 0, count, seed=None):
                logits = self.model(x)
                loss += cross_entropy(logits, labels, reduction="sum").item()
                correct += (logits.argmax(1) == labels).sum().item()
        self.model.train()
        loss, correct = self._all_reduce(loss, correct)
        scores = {"valid_loss": loss / count, "top1": correct / count}
        self.progress.best_top1 = max(self.progress.best_top1, scores["top1"])
        self.logger.write("eval", iteration=self.progress.iteration, epoch=self._epoch(), **scores)
        self.logger.log_scalars(self.progress.iteration, **scores)
        return scores

    def _save(self) -> None:
        started = time.monotonic()
        state = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "compression": self.compression.state_dict(),
            "progress": vars(self.progress),
        }
        checkpoints.save(self.folder, self.setup, state)
        self.timer.restart(time.monotonic() - started)
        self.logger.write("save", iteration=self.progress.iteration, path=self.folder)

    def _log_start(self) -> None:
        o, rank_info = self.options, self.rank_info
        self.logger.write(
            "start",
            model=o.model,
            resumed=self.progress.iteration > 0,
            ranks=rank_info.world_size,
            shared_cores=rank_info.shares_cores,
            backend=rank_info.device.type,
            hardware=rank_info.hardware,
            kernels=f"PyTorch {torch.__version__}",
            carrier=dist.get_backend(),
            precision="fp32",
            source="synthetic" if o.data_dir is None else "file",
            data={"samples": len(self.data.train), "held_out": len(self.data.held_out)},
            parameters=sum(parameter.numel() for parameter in self.model.parameters()),
            iteration=self.progress.iteration,
            iterations=self.iterations,
            global_batch_size=self.global_batch,
            compression={"label": self.compression.label, "config": self.compression.config},
            tags=[tag.strip() for tag in (o.extra_wandb_tags or "").split(",") if tag.strip()],
            options={**vars(o), "seed": o.seed if o.seed <= 2**53 else str(o.seed)},
        )

    def run(self) -> None:
        o, progress = self.options, self.progress
        self._log_start()
        positions = progress.iteration * self.global_batch, self.iterations * self.global_batch
        examples = self._examples(self.data.train, *positions, o.seed)
        recent, total, evaluation = StepTotals(), StepTotals(), None
        while progress.iteration < self.iterations:
            step = self._step(examples)
            recent.add(step)
            total.add(step)
            iteration, is_last = progress.iteration, progress.iteration == self.iterations
            if is_last or iteration % o.display_every == 0:
                self.logger.write(
                    "train",
                    iteration=iteration,
                    iterations=self.iterations,
                    epoch=self._epoch(),
                    **self._scores(recent),
                    skipped=recent.skipped,
                    measured=recent.times(self.global_batch),
                )
                recent = StepTotals()
            summary_period = o.summary_verbosity and o.save_summaries_steps
            if summary_period and iteration % summary_period == 0:
                volume = self.compression.latest.relative_volume
                self.logger.log_scalars(iteration, **self._scores(step), relative_volume=volume)
            evaluates = is_last or iteration % o.eval_during_training_every_n_steps == 0
            if evaluates:
                progress.loss = self._scores(step)["loss"]
                evaluation = self._evaluate()
            if self.folder and (evaluates or self._all_reduce(self.timer.is_due())[0]):
                self._save()

        self.logger.write(
            "end",
            reason="done",
            iteration=progress.iteration,
            epoch=self._epoch(),
            loss=progress.loss,
            **(evaluation or self._evaluate()),
            best_top1=progress.best_top1,
            relative_volume=self.compression.mean_relative_volume,
            **({"measured": total.times(self.global_batch)} if total.iterations else {}),
        )
        self.logger.close()
