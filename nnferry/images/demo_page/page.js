const element = (id) => document.getElementById(id);
const presets = new Map(description.presets);
let model, file;

function say(text, failed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", failed);
}

// Waits for the page to be drawn, since WebAssembly computes on this thread. A hidden tab draws nothing.
function showProgress(text, share) {
  say(text);
  if (share === undefined) element("progress").removeAttribute("value");
  else element("progress").value = share;
  return document.hidden || new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

// The picture's colours and its opacity, at a size that the chosen mode allows.
async function readPicture(source) {
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none", premultiplyAlpha: "none" });
  const room = description.feeds[0].size.map((length, n) => length - 2 * description.sides[n].margin);
  const factor = element("size").value === "fit" ? Math.min(room[0] / bitmap.height, room[1] / bitmap.width) : 1;
  const [height, width] = [bitmap.height, bitmap.width].map((length) => Math.max(Math.round(length * factor), 1));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  const [colours, opacity] = [blank(height, width, 3), blank(height, width, 1)];
  data.forEach((level, n) => {
    if (n % 4 === 3) opacity.data[n >> 2] = level / 255;
    else colours.data[n - (n >> 2)] = level / 255;
  });
  return [colours, opacity];
}

function draw(id, label, { height, width, data }, opacity) {
  const alpha = opacity.data.some((value) => value < 1) ? bicubic(opacity, height, width).data : null;
  const image = new ImageData(width, height);
  for (let n = 0; n < image.data.length; n++) {
    image.data[n] = 255 * (n % 4 === 3 ? (alpha?.[n >> 2] ?? 1) : data[n - (n >> 2)]);
  }
  Object.assign(element(id), { height, width }).getContext("2d").putImageData(image, 0, 0);
  element(`${id}-size`).textContent = `${label} · ${width} × ${height}`;
}

const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

async function show(source, signal) {
  const [picture, opacity] = await readPicture(source);
  let lastDrawn = -Infinity;
  async function progress(done, count) {
    signal.throwIfAborted();
    if (performance.now() - lastDrawn < 100) return;
    await (count > 1 ? showProgress(`Running tile ${done + 1} of ${count}…`, done / count) : showProgress("Running…"));
    lastDrawn = performance.now();
  }
  model.reset();
  const preset = presets.get(element("preset").value);
  const [result, tiles, milliseconds] = await render(picture, model, description, preset, progress);
  draw("before", "Before", picture, opacity);
  draw("after", "After", result, opacity);
  element("pictures").style.setProperty("--ratio", result.width / result.height);
  element("pictures").hidden = element("download").disabled = false;
  element("download").dataset.name = `${source.name.replace(/\.[^.]*$/, "")}_${document.title}.png`;
  say(`The model took ${duration(milliseconds)}${tiles > 1 ? ` for ${tiles} tiles` : ""} on ${model.name}.`);
}

async function open() {
  await model?.destroy();
  const isFile = location.protocol === "file:";
  const chosen = element("runtime").value;
  const names = isFile ? [] : chosen ? [chosen] : runtimes.keys();
  const address = element("address").value.trim();
  let causes;
  [model, causes] = await openFirst(names, address, (name) => showProgress(`Starting ${name}…`));
  if (isFile) causes.push("A page that is opened as a file may not load the model.");
  const items = causes.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  element("causes").replaceChildren(...items);
  element("help").hidden = Boolean(model);
  element("serve").hidden = !isFile;
  element("remedies").hidden = isFile;
  element("choose").disabled = element("sample").disabled = !model;
  if (model) return;
  element("pictures").hidden = element("download").disabled = true;
  say("");
}

// One job at a time: a runtime cannot be closed, or given other inputs, in the middle of a run.
// A job that a newer one has replaced stops at its next tile.
let queue = Promise.resolve();
let latest;
function update({ picture = file, reopens = false } = {}) {
  file = picture;
  latest?.abort();
  const { signal } = (latest = new AbortController());
  queue = queue.then(async () => {
    element("progress").hidden = false;
    try {
      if (reopens) await open();
      if (model && !signal.aborted) await show(picture, signal);
    } catch (error) {
      if (!signal.aborted) say(`Cannot run this picture: ${error.message}`, true);
    }
    element("progress").hidden = true;
  });
}

async function download() {
  const href = URL.createObjectURL(await new Promise((resolve) => element("after").toBlob(resolve)));
  Object.assign(document.createElement("a"), { href, download: element("download").dataset.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const sample = new File([Uint8Array.from(atob(description.sample), (letter) => letter.charCodeAt(0))], "sample.jpg");

for (const name of presets.keys()) element("preset").add(new Option(name, name, false, name === description.preset));
element("runtime").add(new Option("The first that works", ""));
for (const name of runtimes.keys()) element("runtime").add(new Option(name));
element("address").value = document.querySelector("meta[name=onnxruntime-web]").content;
element("address").parentElement.hidden = !description.onnx;
// Tiles of a mask, or of a model that looks at the whole picture, would show their seams.
element("size").value = description.fits ? "fit" : "tiles";

element("choose").onclick = () => element("file").click();
element("file").onchange = ({ target }) => {
  update({ picture: target.files[0] });
  target.value = ""; // so that the same file can be chosen again
};
element("sample").onclick = () => update({ picture: sample });
element("download").onclick = download;
element("slider").oninput = ({ target }) => element("pictures").style.setProperty("--at", `${target.value}%`);
element("preset").onchange = element("size").onchange = () => update();
element("runtime").onchange = element("address").onchange = () => update({ reopens: true });
element("settings").onsubmit = (event) => event.preventDefault();
document.onpaste = ({ clipboardData }) => clipboardData.files.length && update({ picture: clipboardData.files[0] });
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type !== "drop") return;
    if (event.dataTransfer.files.length) update({ picture: event.dataTransfer.files[0] });
    else say("That was no file. Save the picture first, or copy it and paste it here.", true);
  });
}
update({ picture: sample, reopens: true });
