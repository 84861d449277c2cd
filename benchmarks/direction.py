"""Scores a motion model's loops, paths and in-betweens.

python -m benchmarks.direction RUN SPLIT [loops] [paths] [gaps]
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import dalsegno
from dalsegno.engine.building import rebuild_recipe
from dalsegno.families.motion.data.poses import Poses
from dalsegno.families.motion.data.windows import Window
from dalsegno.families.motion.evaluate.movement import movement_of
from dalsegno.families.motion.evaluate.recognizer import find_recognizer
from dalsegno.families.motion.models.feet import foot_slide
from dalsegno.families.motion.models.sequences import concatenated
from dalsegno.runs.folder import RunFolder

PATHS = [[(0, 0), (0, 4), (3, 4), (3, 7)], [(0, 0), (0, 3), (-4, 3), (-4, 0)]]


class Bench:
    def __init__(self, run, split):
        record = RunFolder(run).read_record()
        recipe = rebuild_recipe(record.config, record.facts, trust_code=False)
        self.actor, self.clips, self.seed = dalsegno.load(run), recipe.data(split), len(split)
        taught = [recipe.data("train"), recipe.data("val")]
        self.judge = find_recognizer(self.actor.config, taught, recipe.config.evaluate)

    def recognized(self, motion, action):
        """The share of its two-second windows."""
        parts = [motion[start : start + 60] for start in range(0, max(len(motion) - 45, 1), 15)]
        poses = [
            Poses(*(torch.tensor(x.copy()).float() for x in (at.rotations, at.root)))
            for at in parts
        ]
        batch = self.clips.collate([Window(each, 0) for each in poses])
        found = self.judge(movement_of(batch, self.clips.codec))[0].argmax(1)
        return float((found == self.actor.actions.index(action)).float().mean())

    def loops(self, count=10):
        for action in ("walk", "run"):
            plain = self.actor.generate(action, count=count, seed=self.seed)
            cycles = self.actor.generate_loop(action, count=count, seed=self.seed)
            for name, motions in (("plain", plain), ("loop", cycles)):
                for motion in motions:
                    postures = postures_of(motion)
                    steps = np.diff(postures, axis=0)
                    jolts = np.diff(steps, axis=0)
                    yield (
                        f"{action} {name}",
                        {
                            "seam": longest(postures[-1] - postures[0]),
                            "step": longest(steps),
                            "closing_step_ratio": longest(steps[[0, -1]]) / longest(steps[1:-1]),
                            "seam_jolt_ratio": longest(steps[0] - steps[-1]) / longest(jolts),
                            "swing": swing(motion),
                            "recognized": self.recognized(motion, action),
                        },
                    )

    def paths(self, count=2):
        for action in ("walk", "run"):
            for path in PATHS:
                corners = np.array(path, float)
                line = np.linspace(corners[:-1], corners[1:], 400).reshape(-1, 2)
                for motion in self.actor.generate_along(action, path, count=count, seed=self.seed):
                    apart = np.linalg.norm(motion.root[:, None, ::2] - line, axis=-1)
                    yield (
                        f"{action} path",
                        {
                            "astray": apart.min(axis=1).max(),
                            "slide": foot_slide(motion),
                            "seconds": len(motion) / motion.frame_rate,
                            "recognized": self.recognized(motion, action),
                        },
                    )
        for action, clip in self.real():
            if action in ("walk", "run"):
                yield f"{action} real", {"slide": foot_slide(clip)}

    def gaps(self):
        """The middle second of each clip. The model is not told the action."""
        for action, clip in self.real():
            start = (len(clip) - 31) // 2
            before, real, after = clip[: start + 1], clip[start : start + 31], clip[start + 30 :]
            (made,) = self.actor.inbetween(before, after, 1, seed=self.seed)
            slerp = concatenated([before[-1:], after[:1]]).retimed(31)
            row = {"real_recognized": self.recognized(real, action), "real_slide": foot_slide(real)}
            row["real_swing"] = swing(real)
            for name, motion in (("slerp", slerp), ("model", made)):
                apart = (motion.positions() - real.positions())[1:-1]
                row[name] = np.linalg.norm(apart, axis=-1).mean()
                row[f"{name}_around_root"] = np.linalg.norm(apart - apart[:, :1], axis=-1).mean()
                row[f"{name}_recognized"] = self.recognized(motion, action)
                row[f"{name}_slide"], row[f"{name}_swing"] = foot_slide(motion), swing(motion)
            yield from ((name, row) for name in ("gaps", f"{action} gaps"))

    def real(self):
        for index, label in enumerate(self.clips.labels):
            poses = self.clips.window(index, np.arange(self.clips.frame_count(index))).poses
            yield self.actor.actions[label], self.actor.on_the_floor(poses.rotations, poses.root)

    @torch.no_grad()
    def report(self, case):
        groups, start = defaultdict(list), time.process_time()
        for name, row in getattr(self, case)():
            groups[name].append(row)
        print(f"{case}, in {time.process_time() - start:.0f} CPU seconds: mean (largest)")
        for name, rows in groups.items():
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            cells = (f"{k} {np.nanmean(v):.3f} ({np.nanmax(v):.3f})" for k, v in columns.items())
            print(f"{name}, {len(rows)}: {', '.join(cells)}", flush=True)


def postures_of(motion):
    return motion.positions() - motion.root[:, None] * [1, 0, 1]


def swing(motion):
    """How far the joints move about their mean place in the body, as RMS."""
    return np.sqrt(postures_of(motion).var(axis=0).sum(-1).mean())


def longest(vectors):
    return np.linalg.norm(vectors, axis=-1).max()


if __name__ == "__main__":
    bench = Bench(Path(sys.argv[1]), sys.argv[2])
    for case in sys.argv[3:] or ("loops", "paths", "gaps"):
        bench.report(case)
