// A neural network for WebNN, written by nnferry. It needs nothing but its weights.
//
//   import { load } from "./this-file.mjs";
//   const model = await load(await navigator.ml.createContext());
//   const results = await model.run({ [inputName]: typedArray });

export const inputs = $inputs;

export const outputs = $outputs;

// The source's metadata, such as its preprocessing.
export const properties = new Map($properties);

// Tensors that last from one run to the next, with the offset of their first values in the weights.
const states = $states;

const weightsFile = $weights_file;
const weightsLength = $weights_length;

function defineGraph(builder, input, constant, scalar) {
$graph
}

const arrayTypes = {
  float32: Float32Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  int8: Int8Array,
  uint8: Uint8Array,
};

const elementCount = (shape) => shape.reduce((count, size) => count * size, 1);

function bytesAt(weights, offset, { dataType, shape }) {
  return weights.subarray(offset, offset + elementCount(shape) * arrayTypes[dataType].BYTES_PER_ELEMENT);
}

// float16 as float32. A cast in the graph would run every time, and keep the fast kernels from taking the weights.
function widened(bytes) {
  const halves = new Uint16Array(bytes.slice().buffer);
  if (globalThis.Float16Array) return new Float32Array(new Float16Array(halves.buffer));
  return Float32Array.from(halves, (bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
  });
}

async function readWeights(source) {
  if (typeof source === "string" || source instanceof URL) {
    const response = await fetch(source);
    if (!response.ok) throw new Error(`cannot fetch the weights from $${source}: status $${response.status}`);
    source = await response.arrayBuffer();
  }
  const bytes = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
  if (bytes.length !== weightsLength) {
    throw new Error(`the weights have $${bytes.length} bytes, but this model's have $${weightsLength}`);
  }
  return bytes;
}

function checkedInput(feeds, { name, dataType, shape }) {
  const values = Object.hasOwn(feeds, name) ? feeds[name] : undefined;
  const type = arrayTypes[dataType];
  if (!(values instanceof type) || values.length !== elementCount(shape)) {
    throw new TypeError(`the input $${JSON.stringify(name)} must be a $${type.name} of $${elementCount(shape)} elements`);
  }
  return values;
}

/** Build the model for an MLContext. `source` is the weights' URL, or their bytes. */
export async function load(context, source = new URL(weightsFile, import.meta.url)) {
  const weights = await readWeights(source);
  const builder = new MLGraphBuilder(context);
  const given = [...inputs, ...states];
  const used = [];
  const results = defineGraph(
    builder,
    (index) => {
      used.push(index);
      return builder.input(`input$${index}`, given[index]);
    },
    (dataType, shape, offset, storedAs = dataType) => {
      const bytes = bytesAt(weights, offset, { dataType: storedAs, shape });
      return builder.constant({ dataType, shape }, storedAs === dataType ? bytes : widened(bytes));
    },
    (dataType, value, shape) => {
      const exact = dataType.endsWith("int64") ? BigInt(value) : value;
      return shape
        ? builder.constant({ dataType, shape }, arrayTypes[dataType].of(exact))
        : builder.constant(dataType, exact);
    },
  );
  const named = (stem, entries) => Object.fromEntries(entries.map(([index, item]) => [stem + index, item]));
  const graph = await builder.build(named("output", [...results.entries()]));

  const tensorsFor = (ports) =>
    Promise.all(
      ports.map(({ dataType, shape }) => context.createTensor({ dataType, shape, readable: true, writable: true })),
    );
  const [inputTensors, outputTensors] = await Promise.all([tensorsFor(inputs), tensorsFor(outputs)]);
  let [current, following] = await Promise.all([tensorsFor(states), tensorsFor(states)]);
  const firstValues = states.map((state) => bytesAt(weights, state.offset, state).slice());
  const reset = () => current.forEach((tensor, index) => context.writeTensor(tensor, firstValues[index]));
  reset();

  return {
    // Everything up to the first await goes into the context's queue at once, so runs may overlap.
    async run(feeds) {
      const arrays = inputs.map((port) => checkedInput(feeds, port));
      arrays.forEach((values, index) => context.writeTensor(inputTensors[index], values));
      const tensors = [...inputTensors, ...current];
      context.dispatch(
        graph,
        named("input", used.map((index) => [index, tensors[index]])),
        named("output", [...[...outputTensors, ...following].entries()]),
      );
      [current, following] = [following, current];
      const buffers = await Promise.all(outputTensors.map((tensor) => context.readTensor(tensor)));
      return Object.fromEntries(outputs.map(({ name, dataType }, n) => [name, new arrayTypes[dataType](buffers[n])]));
    },
    reset,
    destroy() {
      [graph, ...inputTensors, ...outputTensors, ...current, ...following].forEach((item) => item.destroy());
    },
  };
}
