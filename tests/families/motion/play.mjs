// For each .glb file: Khronos' errors, and where three.js puts the joints and the mesh's lowest point.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, ...files] = process.argv.slice(2);
const load = (path) => import(pathToFileURL(`${modules}/three/${path}`));
const validator = createRequire(`${modules}/`)("gltf-validator");
const THREE = await load("build/three.module.js");
const { GLTFLoader } = await load("examples/jsm/loaders/GLTFLoader.js");
// There is no browser to decode the textures.
const loader = new GLTFLoader().register(() => ({ name: "blank", loadTexture: async () => new THREE.Texture() }));

const results = [];
for (const file of files) {
  const bytes = new Uint8Array(readFileSync(file));
  const { issues } = await validator.validateBytes(bytes);
  const gltf = await loader.parseAsync(bytes.buffer, "");
  const nodes = await gltf.parser.getDependencies("node");
  const mixer = new THREE.AnimationMixer(gltf.scene);
  const action = mixer.clipAction(gltf.animations[0]).play();
  action.paused = true;
  const lowest = [];
  const places = Array.from(gltf.animations[0].tracks[0].times, (time, frame) => {
    action.time = time;
    mixer.update(0);
    gltf.scene.updateMatrixWorld(true);
    if (frame % 5 === 0) lowest.push(new THREE.Box3().setFromObject(gltf.scene, true).min.y);
    return nodes.map((node) => node.getWorldPosition(new THREE.Vector3()).toArray());
  });
  results.push({ errors: issues.messages.filter((each) => each.severity === 0), places, lowest });
}
console.log(JSON.stringify(results));
