"""A real SLURM cluster of two nodes on this machine: on loopback, with a munge key of its own."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.processes import wait_until

REPOSITORY = Path(__file__).parents[2]
NODES = ("node1", "node2")
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "salloc", "scontrol")

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MessageTimeout=60
GresTypes=gpu
NodeName=DEFAULT CPUs=32 Gres=gpu:4
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=spare Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def why_not_here():
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"SLURM and munge are not installed: there is no {missing[0]}"
    if os.geteuid() != 0:
        return "slurmd needs root"
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        return "SLURM listens where this machine's name resolves, and that is not loopback"
    return None


@dataclass
class Slurm:
    environment: dict
    daemons: list

    def __call__(self, *command, check=True):
        """Run a command as a user of this cluster, and return what it printed."""
        line = [str(part) for part in command]
        done = subprocess.run(
            line, env=self.environment, cwd=REPOSITORY, text=True, capture_output=True, timeout=600
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def job(self, number):
        fields = self("scontrol", "show", "job", number).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)

    def addresses(self):
        """Where the daemons listen."""
        sockets = [each for daemon in self.daemons for each in daemon.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


@contextmanager
def running_slurm():
    with ExitStack() as stack:
        # Short, because a socket's path has a limit.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = Slurm(_configure(folder), [])

        def start(*command):
            log = stack.enter_context((folder / "daemons.log").open("ab"))
            daemon = psutil.Popen(command, env=slurm.environment, stdout=log, stderr=log)
            stack.callback(_stop, daemon)
            slurm.daemons.append(daemon)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", *(f"--{flag}={folder}/munge.{name}" for flag, name in files.items()))
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: slurm("sinfo", "-ho", "%D %t", check=False).strip() == "2 idle")
        try:
            yield slurm
        finally:
            slurm("scancel", "--full", f"--user={getpass.getuser()}")
            wait_until(lambda: not slurm("squeue", "--noheader"))


def _configure(folder):
    folder.chmod(0o755)
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [probe.getsockname()[1] for probe in probes]
    config = _CONFIG.format(folder=folder, ports=ports, user=getpass.getuser())
    (folder / "slurm.conf").write_text(config)
    # Empty files stand for the GPUs, so that SLURM hands them out and sets its variables.
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    for number in range(4):
        (folder / f"gpu{number}").touch()
    for name in ("state", *NODES):
        (folder / name).mkdir()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("SLURM")}
    return inherited | {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY / "src", REPOSITORY])),
        "MASTER_ADDR": "127.0.0.1",  # no name server knows the nodes
    }


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(30)
    except psutil.TimeoutExpired:
        daemon.kill()
