import shlex
import signal
import sys
from functools import partial

from dalsegno.cli import run
from dalsegno.config.keys import flatten
from dalsegno.config.yaml_files import dump_yaml
from dalsegno.runs.folder import RunFolder
from tests import processes


def words(line):
    return ["compat", *shlex.split(line)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else dump_yaml(content), encoding="utf-8")
    return path


def kill(line, *, step, folder, start=0):
    """Run the command in a real process, which gets SIGKILL when it reaches `step`."""
    job = partial(_run, words(f"{line} --set checkpoint.background=false"))
    started = processes.start(job, faults={0: partial(processes.signal_at_step, step - start)})
    assert processes.exit_statuses(started) == [-signal.SIGKILL]
    (found,) = folder.parent.glob(folder.name)
    assert 0 < max(RunFolder(found).checkpoint_steps()) < step
    return found


def includes(config, expected):
    flat = flatten(config)
    assert {key: flat.get(key, "absent") for key in expected} == expected


def _run(arguments):
    sys.exit(run(arguments))
