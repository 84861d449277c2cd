"""`train.strategy=fsdp`: each process holds a slice of every weight and of its moments."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from dalsegno.engine.contract.modules import RunningStatistics, frozen_networks
from dalsegno.engine.contract.starting_copy import starting_copies
from dalsegno.engine.parallel.cluster import HALF_TYPES
from dalsegno.engine.parallel.split import SplitStrategy
from dalsegno.engine.steps.passes import PhasePass

_CAST_BY_AUTOCAST = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d)


class Sharded(SplitStrategy):
    def _distribute(self) -> None:
        recipe = self.recipe
        for start in starting_copies(recipe).values():  # FSDP refuses weights in two of its groups
            start.model = copy.deepcopy(start.model)
        # These stay whole: frozen networks, scalars, and what is edited between steps.
        editors = [each for each in recipe.modules() if isinstance(each, RunningStatistics)]
        whole = {each for each in recipe.parameters() if each.ndim == 0}
        for module in [*frozen_networks(recipe).values(), *editors]:
            whole.update(module.parameters())
        # cuDNN moves an RNN's weights into a buffer of its own, which FSDP would never refill.
        for module in recipe.modules():
            if isinstance(module, nn.RNNBase):
                whole.update(module.parameters())
        policies = {**self._policies(whole), recipe: MixedPrecisionPolicy()}
        mesh = init_device_mesh(self.cluster.device.type, (self.cluster.size,))
        for module, policy in policies.items():
            fully_shard(
                module,
                mesh=mesh,
                mp_policy=policy,
                ignored_params=whole,
                reshard_after_forward=True,
            )
        recipe.to(self.cluster.device)

    def _policies(self, whole: set[nn.Parameter]) -> dict[nn.Module, MixedPrecisionPolicy]:
        """Gather a block in half precision if autocast would round all its matrices anyway.

        Its other parameters, such as those of norms, are added to `whole`, and so stay in fp32.
        """
        half = HALF_TYPES.get(self.cluster.precision)
        policies = dict.fromkeys(self.recipe.blocks(), MixedPrecisionPolicy())
        if half is None:
            return policies
        for block in policies:
            owners = (each for each in block.modules() if type(each) not in _CAST_BY_AUTOCAST)
            others = {each for owner in owners for each in owner.parameters(recurse=False)} - whole
            if all(each.ndim == 1 for each in others):
                whole |= others
                policies[block] = MixedPrecisionPolicy(
                    half, torch.float32, cast_forward_inputs=False
                )
        return policies

    def slots_here(self, slot_count: int) -> Sequence[int | None]:
        # Each pass gathers weights from all processes, so all must make the same number.
        slots = list(super().slots_here(slot_count))
        return slots + [None] * (-(-slot_count // self.cluster.size) - len(slots))

    def backward(self, work: PhasePass, parameters: list[nn.Parameter]) -> None:
        size = self.cluster.size
        for micro_batch in work.micro_batches:
            objective = work.forward(micro_batch)
            (objective * (0 if micro_batch.slot is None else size)).backward()  # FSDP averages
        unsharded = [each for each in parameters if not isinstance(each, DTensor)]
        self._sum_gradients(unsharded)
        in_this_group = set(parameters)
        for parameter in self.recipe.parameters():
            if parameter not in in_this_group:
                parameter.grad = None
            elif parameter.grad is not None and not isinstance(parameter, DTensor):
                parameter.grad /= size

    def local_gradients(self, parameters: list[nn.Parameter]) -> list[Tensor]:
        gradients = super().local_gradients(parameters)
        return [each.to_local() if isinstance(each, DTensor) else each for each in gradients]

    def local_norm(self, parameters: list[nn.Parameter]) -> Tensor:
        counted = [each for each in parameters if isinstance(each, DTensor) or self.cluster.is_main]
        return super().local_norm(counted)

    def share_to_save(self, name: str, tensor: Tensor) -> Tensor | None:
        if isinstance(tensor, DTensor):
            return tensor.to_local()
        return super().share_to_save(name, tensor)

    def place_like(self, whole: Tensor, parameter: Tensor) -> Tensor:
        if not isinstance(parameter, DTensor):
            return super().place_like(whole, parameter)
        mesh, placements = parameter.device_mesh, parameter.placements
        return distribute_tensor(whole, mesh, placements, src_data_rank=None).clone()

    def whole_tensor(self, name: str, tensor: Tensor, destination: Tensor) -> None:
        destination.copy_(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor)
