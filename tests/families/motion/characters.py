"""Writes small rigged glTF characters, and plays them in three.js."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pygltflib as gl
import pytest
from scipy.spatial.transform import Rotation

from dalsegno.media.motion.smpl import smpl_skeleton

MIXAMO = """Hips LeftUpLeg RightUpLeg Spine LeftLeg RightLeg Spine1 LeftFoot RightFoot Spine2
LeftToeBase RightToeBase Neck LeftShoulder RightShoulder Head LeftArm RightArm LeftForeArm
RightForeArm LeftHand RightHand LeftHandMiddle1 RightHandMiddle1""".split()  # noqa: SIM905
NAMES = {
    "smpl": smpl_skeleton().names,
    "mixamo": [f"mixamorig:{name}" for name in MIXAMO],
    "nameless": [f"Bone.{number:03d}" for number in range(24)],
}


def write_character(path, names="mixamo", *, yaw=0.0, edit=None):
    """SMPL's joints in an A-pose, each with axes of its own, under a node in centimetres."""
    skeleton = smpl_skeleton()
    places = skeleton.rest_positions * [1.2, 0.8, 1] + [0, 0.77, 0]
    places[18:, 1] -= np.abs(places[18:, 0]) - abs(places[16, 0])
    world = np.tile(np.eye(4), (25, 1, 1))
    world[:, :3, :3] = 0.01 * Rotation.random(25, np.random.default_rng(0)).as_matrix()
    world[:24, :3, 3] = Rotation.from_rotvec([0, yaw, 0]).apply(places)
    local = [np.linalg.inv(world[up]) @ world[at] for at, up in enumerate(skeleton.parents)]
    nodes = [
        gl.Node(name=name, matrix=matrix.T.ravel().round(9).tolist())
        for name, matrix in zip([*NAMES[names], "Armature"], [*local, world[24]], strict=True)
    ]
    for joint, parent in enumerate(skeleton.parents):
        nodes[parent].children.append(joint)
    vertices = np.float32(world[:24, :3, 3])
    arrays = [
        (vertices, "VEC3", gl.FLOAT),
        (np.uint8(np.outer(range(24), [1, 0, 0, 0])), "VEC4", gl.UNSIGNED_BYTE),
        (np.float32([[1, 0, 0, 0]] * 24), "VEC4", gl.FLOAT),
        (np.float32(np.linalg.inv(world[:24]).mT), "MAT4", gl.FLOAT),
    ]
    attributes = gl.Attributes(POSITION=0, JOINTS_0=1, WEIGHTS_0=2)
    gltf = gl.GLTF2(
        scene=0,
        scenes=[gl.Scene(nodes=[24, 25])],
        nodes=[*nodes, gl.Node(mesh=0, skin=0)],
        meshes=[gl.Mesh(primitives=[gl.Primitive(attributes=attributes)])],
        skins=[gl.Skin(joints=list(range(24)), inverseBindMatrices=3)],
        buffers=[gl.Buffer()],
    )
    blob = b""
    for view, (array, kind, component) in enumerate(arrays):
        gltf.bufferViews += [gl.BufferView(buffer=0, byteOffset=len(blob), byteLength=array.nbytes)]
        gltf.accessors += [
            gl.Accessor(bufferView=view, componentType=component, count=24, type=kind)
        ]
        blob += array.tobytes()
    gltf.accessors[0].min, gltf.accessors[0].max = (
        vertices.min(0).tolist(),
        vertices.max(0).tolist(),
    )
    gltf.set_binary_blob(blob)
    if edit:
        edit(gltf)
    Path(path).write_bytes(b"".join(gltf.save_to_bytes()))
    return Path(path)


def play(files):
    modules = Path(os.environ.get("DALSEGNO_TEST_NODE_MODULES", "node_modules")).absolute()
    if not (shutil.which("node") and (modules / "three").is_dir()):
        pytest.skip("it needs node, with three and gltf-validator in DALSEGNO_TEST_NODE_MODULES")
    command = ["node", Path(__file__).with_name("play.mjs"), modules, *files]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
