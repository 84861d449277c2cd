"""`dalsegno sweep`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import dalsegno
from dalsegno.cli.common import Json, Size, TrustCode, print_json, print_table


def sweep(
    target: str,
    /,
    *settings: str,
    out: Path,
    data: str | None = None,
    size: Size | None = None,
    trials: int | None = None,
    no_pruning: bool = False,
    from_model: Annotated[Path | None, Parameter(name="--from")] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Search settings for the best validation score. The same command continues a sweep.

    Example: dalsegno sweep speech/apc --size tiny --data audio --out sweep train.batch_size=4,8

    Args:
        target: A preset or a config file.
        settings: Any key=value, key=a,b,c, key=low..high or key=low..high:log.
        out: The sweep's folder.
        data: A folder, a list file, shards or a URL.
        size: The preset's size; full by default.
        trials: How many runs. By default the whole grid, or 20 with a range.
        no_pruning: Finish every trial, even one that is behind the others.
        from_model: Start each trial from this model's weights.
    """
    result = dalsegno.sweep(
        target,
        out=out,
        data=data,
        size=size,
        overrides=settings,
        trials=trials,
        prune=not no_pruning,
        from_model=from_model,
        trust_code=trust_code,
    )
    if as_json:
        print_json(result)
        return
    keys = list(result["best"]["settings"])
    rows = [
        [each["trial"], each["score"], each["state"], *map(each["settings"].get, keys)]
        for each in result["trials"]
    ]
    print_table(["trial", result["monitor"]["metric"], "state", *keys], rows)
    print(f"Best run: {result['best']['run']}\nIts config: {result['best_config']}")
    print(f"Report: {result['report']}")
