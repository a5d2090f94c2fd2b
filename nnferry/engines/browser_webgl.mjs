// The commands that run ONNX files on ONNX Runtime Web's WebGL back end.
const sessions = new Map();
let ort;

export default (arrayType) => ({
  async start() {
    if (!new OffscreenCanvas(1, 1).getContext("webgl2")) throw new Error("it has no WebGL 2");
    return [{}];
  },
  async open({ url, library }) {
    ort = await import(library);
    const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
    sessions.set(url, await ort.InferenceSession.create(bytes, { executionProviders: ["webgl"] }));
    return [{}];
  },
  async run({ url, feeds }, buffers) {
    const session = sessions.get(url);
    const tensors = feeds.map(([name, type, shape], n) => {
      const elements = new (arrayType(type === "bool" ? "uint8" : type))(buffers[n]);
      return [name, new ort.Tensor(type, elements, shape)];
    });
    const named = await session.run(Object.fromEntries(tensors));
    if (ort.env.webgl.context.isContextLost()) throw new Error("the GPU was lost, which suggests a lack of memory");
    const results = session.outputNames.map((name) => named[name]);
    return [{ results: results.map(({ type, dims }) => [type, dims]) }, results.map(({ data }) => data.slice())];
  },
  async close({ url }) {
    sessions.delete(url);
    return [{}];
  },
});
