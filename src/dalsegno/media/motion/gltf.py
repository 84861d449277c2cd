"""Reads a rigged character from a binary glTF file, and writes it back with an animation."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pygltflib
from scipy.spatial.transform import Rotation

from dalsegno.errors import InputError
from dalsegno.media.motion.bvh import MAX_JOINTS
from dalsegno.media.motion.poses import Motion
from dalsegno.media.motion.skeletons import Joint, Skeleton, as_vector
from dalsegno.media.opening import opened
from dalsegno.media.text import composed

MAX_BYTES = 256 * 2**20
MAX_JSON_BYTES = 4 * 2**20

_MOST_UNEVEN_SCALE = 0.01
_VALUES = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_BYTES = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, 5126: 4}
_EXPORT_AGAIN = "Export the character again as one .glb file, with its skin and its textures."


@dataclass(frozen=True, eq=False)
class Character:
    path: Path
    content: bytes
    skeleton: Skeleton
    """As the file poses it, along the world's axes: no joint is turned at rest, as in BVH."""
    nodes: list[int]
    """The file's node for each joint."""
    rest: np.ndarray
    """(joints, 4, 4): each joint's own axes and place in the world."""
    above: np.ndarray
    """(joints, 4, 4): the same for its node's parent."""

    def animated(self, motion: Motion, name: str) -> bytes:
        """The file with `motion`, which is on its skeleton, as the first of its animations."""
        gltf = pygltflib.GLTF2.load_from_bytes(self.content)
        blob = bytearray(gltf.binary_blob())

        def accessor(values: np.ndarray, kind: str, **bounds: list[float]) -> int:
            content = values.astype("<f4").tobytes()
            view = pygltflib.BufferView(buffer=0, byteOffset=len(blob), byteLength=len(content))
            blob.extend(content)
            layout = {"componentType": pygltflib.FLOAT, "count": len(values), "type": kind}
            gltf.accessors += [
                pygltflib.Accessor(bufferView=len(gltf.bufferViews), **layout, **bounds)
            ]
            gltf.bufferViews.append(view)
            return len(gltf.accessors) - 1

        seconds = (np.arange(len(motion)) / motion.frame_rate).astype(np.float32)
        times = accessor(seconds, "SCALAR", min=[0.0], max=[float(seconds[-1])])
        animation = pygltflib.Animation(name=name)
        for joint, index in enumerate(self.nodes):
            node, rest, above = gltf.nodes[index], self.rest[joint], self.above[joint]
            if node.matrix:  # which glTF forbids on an animated node
                own = _matrix(node)
                node.matrix, node.translation = None, own[:3, 3].tolist()
                node.rotation = Rotation.from_matrix(_axes(own)).as_quat().tolist()
                node.scale = np.linalg.norm(own[:3, :3], axis=0).tolist()
            turns = _axes(above).T @ motion.rotations[:, joint] @ _axes(rest)
            tracks = {"rotation": (_without_flips(Rotation.from_matrix(turns).as_quat()), "VEC4")}
            places = motion.translations[:, joint]
            if joint == 0 or (places != self.skeleton.joints[joint].offset).any():
                from_parent = places - (0 if joint else above[:3, 3])
                tracks["translation"] = (from_parent @ np.linalg.inv(above[:3, :3]).T, "VEC3")
            for path, track in tracks.items():
                target = pygltflib.AnimationChannelTarget(node=index, path=path)
                number = len(animation.samplers)
                animation.channels += [pygltflib.AnimationChannel(sampler=number, target=target)]
                output = accessor(*track)
                animation.samplers += [pygltflib.AnimationSampler(input=times, output=output)]
        gltf.animations.insert(0, animation)
        gltf.set_binary_blob(bytes(blob))
        return b"".join(gltf.save_to_bytes())


def read_character(path: Path) -> Character:
    """Its skeleton is that of the skin with the most joints. No other file is opened."""

    def refusal(cause: str, remedy: str = _EXPORT_AGAIN) -> InputError:
        return InputError(cause, path=path, remedy=remedy)

    with opened(path) as file:
        magic, version, size, json_size = struct.unpack("<4s3I", file.read(16).ljust(16))
        if (magic, version) != (b"glTF", 2):
            raise refusal("it is not a binary glTF 2 file")
        if (found := file.seek(0, 2)) > MAX_BYTES or MAX_JSON_BYTES < json_size < found:
            cause = f"it has more than {MAX_BYTES >> 20} MiB, or {MAX_JSON_BYTES >> 20} MiB of JSON"
            raise refusal(cause, "Export it with smaller textures, and without its animations.")
        if found != size:
            raise refusal(f"it is damaged: it has {found:,} bytes, and says that it has {size:,}")
        file.seek(0)
        content = file.read()
    try:
        gltf = pygltflib.GLTF2.load_from_bytes(content)
        skins = {node.skin for node in gltf.nodes if None not in (node.skin, node.mesh)}
        if not skins:
            raise refusal("it is not rigged: no mesh has a skin", "Give it an armature first.")
        uris = [each.uri for each in [*gltf.buffers, *gltf.images] if each.uri]
        if len(gltf.buffers) != 1 or not all(uri.startswith("data:image") for uri in uris):
            raise refusal("it keeps data in other files, or is compressed with meshopt")
        _check_data(gltf)
        joints = max((gltf.skins[skin].joints for skin in sorted(skins)), key=len)
        if len(joints) > MAX_JOINTS:
            raise refusal(f"it has more than {MAX_JOINTS:,} joints", "Export only deforming bones.")
        character = _rigged(path, content, gltf.nodes, joints)
    except InputError:
        raise
    except Exception as error:  # pygltflib checks nothing, so that any kind may come
        raise refusal(f"it is damaged: {str(error)[:100]}") from error
    for name, matrix in zip(character.skeleton.names, character.rest[:, :3, :3], strict=True):
        sizes = np.linalg.svd(matrix, compute_uv=False)
        if np.linalg.det(matrix) <= 0 or sizes[0] > (1 + _MOST_UNEVEN_SCALE) * sizes[-1]:
            cause = f"its joint {name} is mirrored, or scaled unevenly"
            raise refusal(cause, "Apply the armature's scale, and export it again.")
    return character


def _check_data(gltf: pygltflib.GLTF2) -> None:
    """What is passed on unread must at least lie inside the file."""
    views, accessors = dict(enumerate(gltf.bufferViews)), dict(enumerate(gltf.accessors))
    ends = [(view.byteOffset or 0) + view.byteLength for view in views.values()]
    total = sum(view.byteLength for view in views.values())
    if max(ends) > len(gltf.binary_blob() or b"") or total > MAX_BYTES:
        raise ValueError("a buffer view reaches past its data")
    for each in (each for each in gltf.accessors if each.bufferView is not None):
        view, size = views[each.bufferView], _VALUES[each.type] * _BYTES[each.componentType]
        end = (each.byteOffset or 0) + (each.count - 1) * (view.byteStride or size) + size
        if end > view.byteLength:
            raise ValueError("an accessor reaches past its buffer view")
    used = [skin.inverseBindMatrices for skin in gltf.skins]
    for part in (part for mesh in gltf.meshes for part in mesh.primitives):
        used += [part.indices, *vars(part.attributes).values()]
    if not set(used) <= {None, *accessors}:
        raise ValueError("a mesh or a skin names an accessor that is missing")


def _rigged(path: Path, content: bytes, nodes: list[pygltflib.Node], skin: list[int]) -> Character:
    """The skin's joints, and the nodes that link them."""
    parents = {child: index for index, node in enumerate(nodes) for child in node.children}
    order = [index for index in range(len(nodes)) if index not in parents]
    world = {-1: np.eye(4)}
    for index in order:  # which grows, so that each node comes after its parent
        if index in world:
            raise ValueError("its nodes do not form a tree")
        world[index] = world[parents.get(index, -1)] @ _matrix(nodes[index])
        order += nodes[index].children
    if not set(skin) <= set(order):
        raise ValueError("its skin names joints that are missing, or that form a ring")
    below = dict.fromkeys([-1, *order], 0) | dict.fromkeys(skin, 1)
    for index in reversed(order):
        below[parents.get(index, -1)] += below[index]
    holders = [index for index in order if below[index] == len(skin)]
    if not holders:
        raise ValueError("its joints have no common root")
    kept = [holders[-1], *(index for index in order if 0 < below[index] < len(skin))]
    places = {index: place for place, index in enumerate(kept)}
    rest = np.array([world[index] for index in kept])
    above = np.array([world[parents.get(index, -1)] for index in kept])
    joints = [
        Joint(
            name=composed(nodes[index].name or f"node {index}"),
            parent=places.get(parents.get(index, -1), -1),
            offset=as_vector(rest[place, :3, 3] - (above[place, :3, 3] if place else 0)),
        )
        for place, index in enumerate(kept)
    ]
    return Character(path, content, Skeleton(joints=tuple(joints)), kept, rest, above)


def _matrix(node: pygltflib.Node) -> np.ndarray:
    matrix = np.array(node.matrix or np.eye(4), float).reshape(4, 4).T
    if not node.matrix:
        turn = Rotation.from_quat(node.rotation or (0, 0, 0, 1)).as_matrix()
        matrix[:3, :3], matrix[:3, 3] = turn * (node.scale or 1), node.translation or 0
    if not np.isfinite(matrix).all():
        raise ValueError("a node's transform is not finite")
    return matrix


def _axes(matrix: np.ndarray) -> np.ndarray:
    """The rotation in a 4 x 4 transform."""
    return matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)


def _without_flips(quaternions: np.ndarray) -> np.ndarray:
    """Both signs mean one rotation, but an editor's curves would swing from one to the other."""
    flips = np.cumsum([False, *((quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0)])
    return quaternions * (-1.0) ** flips[:, None]
