"""`checkpoint.mirror`: a copy of a run, in any fsspec store, that outlives the machine.

It is laid out like a run folder: `run.json`, `checkpoints/step-…` and at the end `model`. A store
cannot rename a folder, so a checkpoint there counts once it has its checksums, which come last.
"""
