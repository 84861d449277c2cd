"""`dalsegno compat`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from dalsegno.cli.common import Json, Place, Size, print_json, print_result
from dalsegno.cli.runs import print_summary

app = App(
    name="compat",
    help="""Train from another tool's command line and config files.

Example: dalsegno compat s3prl -u tera -c config_runner.yaml -g config_model.yaml -n tera
""",
)

_LAUNCHERS = {
    "amphion": """Stand in for Amphion's bins/codec/train.py.

Example: dalsegno compat amphion --config exp_config.json --exp_name facodec

Its flags: --config, --exp_name, --resume, --resume_type, --checkpoint, --log_level. To say where
a named data set lies, add --dataset NAME=PATH.
""",
    "s3prl": """Stand in for s3prl's run_pretrain.py.

Example: dalsegno compat s3prl -u tera -c config_runner.yaml -g config_model.yaml -n tera -a

Its flags: -u, -c, -g, -n, -p, -e, -a, -o, --seed, --device, --multi_gpu.
""",
    "pyannote": """Stand in for pyannote-audio-train.

Example: dalsegno compat pyannote +registry=database.yml protocol=AMI.SpeakerDiarization.mini

Its arguments: group=Choice, key=value, +key=value, ~key, --config-dir, --config-name, --multirun.
""",
    "dalle": """Stand in for train.py of Graphcore's mini DALL-E.

Example: dalsegno compat dalle --config L16 --input-folder coco --vqgan_model_path runs/vqgan

Its flags: --config, which picks a section of ./configs.yml (or of --config-file), and each key of
such a section, as in --batch-size 4.
""",
    "actor": """Stand in for ACTOR's duration_finetunning.py.

Example: dalsegno compat actor exps/humanact12/checkpoint_5000.pth.tar

Its argument: a checkpoint, with opt.yaml beside it. Unless the data set is HumanAct12, add
--actions FILE, with the actions' names in the order of their labels.
""",
}


def _command(launcher: str) -> Callable[..., None]:
    def command(
        *arguments: Annotated[str, Parameter(allow_leading_hyphen=True)],
        only_print: Annotated[bool, Parameter(name="--print")] = False,
        settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
        data: Place | None = None,
        out: Path | None = None,
        size: Size | None = None,
        amend: bool = False,
        as_json: Json = False,
    ) -> None:
        """
        Args:
            arguments: The launcher's own.
            only_print: Show the native config and stop. It needs no data.
            settings: A native key=value, laid over the translation. Repeat it for more.
            data: A folder, a list file, shards or a URL, in place of the config's.
            out: The run's folder, in place of the launcher's.
            size: The preset's size, for what the config leaves open; full by default.
            amend: Apply changed settings or data from the current step on.
        """
        from dalsegno.compat import running
        from dalsegno.compat.translation import Options
        from dalsegno.engine.parallel.cluster import is_main_process

        options = Options(out, data, size, settings or (), amend)
        translations = running.translate(launcher, arguments, options)
        results = []
        for number, translation in enumerate(translations):
            if only_print and as_json:
                results.append(translation.native()[0])
            elif only_print:
                print(("---\n" if number else "") + running.as_yaml(translation), end="")
            else:
                results.append(running.run(translation))
                if is_main_process() and not as_json:
                    _print(results[-1])
        if as_json and is_main_process():
            print_json(results[0] if len(results) == 1 else {"runs": results})

    return command


def _print(result: Mapping[str, Any]) -> None:
    if "finished" in result:
        print_summary(result)
    else:
        print_result({key: result[key] for key in result if key != "trials"}, as_json=False)


for _name, _help in _LAUNCHERS.items():
    app.command(_command(_name), name=_name, help=_help)
