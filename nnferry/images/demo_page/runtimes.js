// A runtime opens the model as { inputs, run, reset, destroy }. `run` takes and gives typed arrays by position.

async function openWebNN() {
  if (!navigator.ml) throw new Error("this browser lacks it, or has it switched off");
  const context = await navigator.ml.createContext();
  const { inputs, outputs, load } = await import(description.module);
  const model = await load(context);
  async function run(arrays) {
    const results = await model.run(Object.fromEntries(inputs.map(({ name }, n) => [name, arrays[n]])));
    return outputs.map(({ name }) => results[name]);
  }
  return { ...model, inputs, run };
}

// ONNX Runtime Web comes as modules, which end in .mjs, and as scripts that define a global.
async function loadOnnxRuntime(address) {
  const url = new URL(address, location.href);
  try {
    if (url.pathname.endsWith(".js")) {
      await new Promise((onload, onerror) => {
        document.head.append(Object.assign(document.createElement("script"), { src: url, onload, onerror }));
      });
    }
    const ort = url.pathname.endsWith(".js") ? globalThis.ort : await import(url);
    if (ort?.InferenceSession) return ort;
  } catch (cause) {
    throw new Error(`cannot load ONNX Runtime Web from ${url}`, { cause });
  }
  throw new Error(`${url} is not ONNX Runtime Web`);
}

async function openOnnx(provider, address) {
  if (provider === "webgpu" && !(await navigator.gpu?.requestAdapter())) {
    throw new Error("this browser lacks it, or has no GPU for it");
  }
  const ort = await loadOnnxRuntime(address);
  const { file, inputs } = description.onnx;
  const session = await ort.InferenceSession.create(file, { executionProviders: [provider], logSeverityLevel: 3 });
  async function run(arrays) {
    const tensors = inputs.map(({ dataType, shape }, n) => new ort.Tensor(dataType, arrays[n], shape));
    const results = await session.run(Object.fromEntries(tensors.map((tensor, n) => [session.inputNames[n], tensor])));
    return session.outputNames.map((name) => results[name].data);
  }
  return { inputs, run, reset() {}, destroy: () => session.release() };
}

// In the order in which they are tried.
const runtimes = new Map([["WebNN", openWebNN]]);
if (description.onnx) {
  runtimes.set("WebGPU", (address) => openOnnx("webgpu", address));
  runtimes.set("WebAssembly", (address) => openOnnx("wasm", address));
}

// The first of these runtimes that runs the model, or none; and why each one before it does not.
async function openFirst(names, address, progress) {
  const causes = [];
  for (const name of names) {
    try {
      await progress(name);
      const model = await runtimes.get(name)(address);
      // Some faults show only in a run. The first one also compiles, which is not the model's time.
      await model.run(model.inputs.map(emptyTensor));
      return [{ ...model, name }, causes];
    } catch (error) {
      causes.push(`${name}: ${error.message ?? error}`);
    }
  }
  return [null, causes];
}
