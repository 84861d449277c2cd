"""A user's own optimizer and scheduler, as a parameter group."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.optim.group import Group, PlaceLike
from dalsegno.engine.save.plain_values import NotPlain, pack, unpack
from dalsegno.errors import InputError


@runtime_checkable
class BringsGroup(Protocol):
    """A recipe whose one parameter group is not built from the config alone."""

    def bring_group(self, rate_scales: Mapping[str, float]) -> Group: ...

    def saved_by_group(self) -> list[Any]: ...


class GivenGroup:
    """Its rates are the optimizer's own. Groups may be added to it during the run."""

    def __init__(
        self,
        recipe: nn.Module,
        optimizer: Optimizer,
        scheduler: LRScheduler | None,
        as_given: Mapping[str, Any],
        config: OptimizerConfig,
    ) -> None:
        """`as_given` describes both before their first step, to tell what an amendment changes."""
        self.parameters = dict(recipe.named_parameters())
        self.config = config
        self._optimizer = optimizer
        self._scheduler = scheduler
        self._as_given = as_given
        if optimizer.state:  # loading moves the moments to the parameters' device
            self._optimizer.load_state_dict(optimizer.state_dict())

    def trainable(self) -> list[nn.Parameter]:
        """Also those that are frozen now, for the user's code may release them in this step."""
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    def rate(self, scheduled: float) -> float:
        return max(float(group.get("lr", 0)) for group in self._optimizer.param_groups)

    def step(self, rate: float) -> None:
        self._optimizer.step()

    def state(self) -> dict[str, Tensor]:
        names = {parameter: name for name, parameter in self.parameters.items()}
        groups = self._optimizer.param_groups
        state = {
            "as_given": self._as_given,
            "members": [[names[each] for each in group["params"]] for group in groups],
            "optimizer": self._optimizer.state_dict(),
            "scheduler": self._scheduler.state_dict() if self._scheduler else None,
        }
        try:
            return pack(state)
        except NotPlain as error:
            raise InputError(
                f"the state of the optimizer or the scheduler holds {error}, which cannot be "
                "saved without pickle",
                remedy="Override its state_dict to leave that out.",
            ) from error

    def load_state(self, state: Mapping[str, Tensor], place_like: PlaceLike) -> None:
        """What the user has amended keeps its new value, and another kind starts afresh."""
        if "structure" not in state:
            return
        saved = unpack(state, next(iter(self.parameters.values())).device)
        before, now = saved["as_given"], self._as_given
        sizes = [
            [each["parameters"] for each in given["groups"].values()] for given in (before, now)
        ]
        if before["optimizer"] != now["optimizer"] or sizes[0] != sizes[1]:
            return
        groups = self._optimizer.param_groups
        for members in saved["members"][len(groups) :]:
            self._optimizer.add_param_group({"params": [self.parameters[n] for n in members]})
        for number, name in enumerate(now["groups"]):
            _keep_amended(
                saved["optimizer"]["param_groups"][number],
                groups[number],
                before["groups"][name],
                now["groups"][name],
            )
        self._optimizer.load_state_dict(saved["optimizer"])
        if self._scheduler is not None and before["scheduler"] == now["scheduler"]:
            live = self._scheduler.state_dict()
            _keep_amended(saved["scheduler"], live, before["schedule"], now["schedule"])
            self._scheduler.load_state_dict(saved["scheduler"])


def _keep_amended(
    saved: dict[str, Any],
    live: Mapping[str, Any],
    before: Mapping[str, Any],
    now: Mapping[str, Any],
) -> None:
    saved.update({key: live[key] for key in now if key in live and before.get(key) != now[key]})
