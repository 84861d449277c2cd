#!/usr/bin/env bash
# sbatch examples/slurm.sh speech/tera --data /data/audio --out /scratch/runs/tera
#
# Two minutes before the time limit, SLURM signals the ranks; they save together and the job puts
# itself back in the queue. After a pre-emption or a node failure, SLURM requeues it.
#SBATCH --job-name=dalsegno
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task from the job.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"

srun --kill-on-bad-exit=1 dalsegno train "$@"
status=$?

# 128 + SIGUSR1 means that the step is saved and the run is not finished. So does train.max_minutes.
if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
