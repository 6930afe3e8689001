// Runs any exported policy with ONNX Runtime Web. Copy this file into your page.
import * as ort from "onnxruntime-web/wasm";

const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array, bool: Uint8Array };

// Acts on one observation at a time, and carries a recurrent state from call to call.
export class Policy {
  static async load(url) {
    return Object.assign(new Policy(), { session: await ort.InferenceSession.create(url) });
  }

  // Starts an episode.
  reset() {
    this.state = undefined;
  }

  // Takes each input but the state by name, as a number or nested arrays without a batch axis.
  // Returns each output as a flat array of numbers.
  async act(inputs) {
    const feeds = {};
    for (const { name, type, shape } of this.session.inputMetadata) {
      const value = name === "state" ? (this.state ?? Array(shape[1]).fill(0)) : inputs[name];
      const flat = [value].flat(Infinity);
      const data = type === "int64" ? BigInt64Array.from(flat, BigInt) : ARRAYS[type].from(flat);
      // An axis of any size, such as a set's, has a name in place of a number.
      const sizes = shape.slice(1).map((size) => (typeof size === "number" ? size : value.length));
      feeds[name] = new ort.Tensor(type, data, [1, ...sizes]);
    }
    const tensors = Object.entries(await this.session.run(feeds));
    const { next_state, ...outputs } = Object.fromEntries(
      tensors.map(([name, tensor]) => [name, Array.from(tensor.data, Number)]),
    );
    this.state = next_state;
    return outputs;
  }
}
