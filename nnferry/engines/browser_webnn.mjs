// The commands that run WebNN modules.
let context, module, model;

async function start() {
  if (!navigator.ml) throw new Error("it has no WebNN");
  context = await navigator.ml.createContext();
  context.lost.then(() => (context = undefined));
  return [{}];
}

export default (arrayType) => ({
  start,
  async open({ url }) {
    if (context) model?.destroy();
    else await start();
    model = undefined;
    module = await import(url);
    model = await module.load(context);
    return [{ inputs: module.inputs, outputs: module.outputs }];
  },
  async run(_, buffers) {
    const feeds = module.inputs.map(({ name, dataType }, n) => [name, new (arrayType(dataType))(buffers[n])]);
    const began = performance.now();
    const results = await model.run(Object.fromEntries(feeds));
    return [{ milliseconds: performance.now() - began }, module.outputs.map(({ name }) => results[name])];
  },
  async reset() {
    model.reset();
    return [{}];
  },
});
