// A picture is { height, width, channels, data }: floats in 0..1, row by row, with a pixel's channels together.

const LUMA = [0.299, 0.587, 0.114];

function blank(height, width, channels) {
  return { height, width, channels, data: new Float32Array(height * width * channels) };
}

function lumaAt(data, offset) {
  return LUMA[0] * data[offset] + LUMA[1] * data[offset + 1] + LUMA[2] * data[offset + 2];
}

// A part of a picture that is mirrored at its edges.
function region(picture, top, left, height, width) {
  const mirrored = (place, size) => {
    const phase = ((place % (2 * size)) + 2 * size) % (2 * size);
    return phase < size ? phase : 2 * size - 1 - phase;
  };
  const { channels } = picture;
  const part = blank(height, width, channels);
  for (let y = 0, to = 0; y < height; y++) {
    const row = mirrored(top + y, picture.height) * picture.width;
    for (let x = 0; x < width; x++) {
      const from = (row + mirrored(left + x, picture.width)) * channels;
      for (let c = 0; c < channels; c++) part.data[to++] = picture.data[from + c];
    }
  }
  return part;
}

// Resamples the rows with Catmull-Rom weights, and transposes the result.
function resampledAcross(picture, length) {
  const { height, width, channels, data } = picture;
  const result = blank(length, height, channels);
  const stretch = Math.max(width / length, 1);
  for (let x = 0; x < length; x++) {
    const centre = ((x + 0.5) * width) / length;
    const first = Math.max(Math.round(centre - 2 * stretch), 0);
    const weights = Array.from({ length: Math.min(Math.round(centre + 2 * stretch), width) - first }, (_, n) => {
      const d = Math.abs(first + n + 0.5 - centre) / stretch;
      return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? -0.5 * (((d - 5) * d + 8) * d - 4) : 0;
    });
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let y = 0; y < height; y++) {
      for (let c = 0; c < channels; c++) {
        let sum = 0;
        for (let n = 0; n < weights.length; n++) sum += weights[n] * data[(y * width + first + n) * channels + c];
        result.data[(x * height + y) * channels + c] = sum / total;
      }
    }
  }
  return result;
}

function bicubic(picture, height, width) {
  if (height === picture.height && width === picture.width) return picture;
  const result = resampledAcross(resampledAcross(picture, width), height);
  result.data = result.data.map((value) => Math.min(Math.max(value, 0), 1));
  return result;
}

// For each of the model's channels: the picture's channel, and the gain and offset from 0..1 to the tensor's values.
function scalings(port, preset, range) {
  const [low, high] = range ?? preset.value_range;
  const [scale, zeroPoint] = port.quantization;
  return Array.from({ length: port.channels }, (_, c) => {
    const [mean, std] = range ? [0, 1] : [preset.mean, preset.std].map((list) => list[c % list.length]);
    const channel = preset.bgr ? port.channels - 1 - c : c;
    return [channel, (high - low) / std / scale, (low - mean) / std / scale + zeroPoint];
  });
}

function emptyTensor({ dataType, shape }) {
  const type = globalThis[dataType[0].toUpperCase() + dataType.slice(1) + "Array"];
  return new type(shape.reduce((count, size) => count * size));
}

function encoded(picture, port, type, preset) {
  const tensor = emptyTensor(type);
  const [down, across, deep] = port.strides;
  scalings(port, preset).forEach(([channel, gain, offset], c) => {
    for (let y = 0, from = 0; y < picture.height; y++) {
      for (let x = 0; x < picture.width; x++, from += 3) {
        let value = (port.channels === 1 ? lumaAt(picture.data, from) : picture.data[from + channel]) * gain + offset;
        if (port.limits) value = Math.min(Math.max(Math.round(value), port.limits[0]), port.limits[1]);
        tensor[y * down + x * across + c * deep] = value;
      }
    }
  });
  return tensor;
}

// Copies the part of a tile's result that `rows` and `columns` keep.
function decodeInto(result, tensor, port, preset, rows, columns) {
  const isMask = Math.max(preset.mean.length, preset.std.length) > port.channels;
  const [down, across, deep] = port.strides;
  scalings(port, preset, preset.output_range ?? (isMask ? [0, 1] : null)).forEach(([channel, gain, offset], c) => {
    for (let y = rows.from; y < rows.to; y++) {
      for (let x = columns.from; x < columns.to; x++) {
        const value = Number(tensor[(y - rows.origin) * down + (x - columns.origin) * across + c * deep]);
        result.data[(y * result.width + x) * port.channels + channel] = (value - offset) / gain;
      }
    }
  });
}

const scaled = ({ scale }, length) => (length * scale[0]) / scale[1];

// Overlapping tiles along one side: where each starts, and which part of the whole result it gives.
function spans(side, length, tile) {
  const { stride, margin, overlap } = side;
  const last = Math.ceil(Math.max(length + 2 * margin - tile, 0) / stride) * stride;
  const step = Math.max(Math.floor((tile - 2 * overlap) / stride), 1) * stride;
  const total = Math.max(Math.round(scaled(side, length)), 1);
  const result = [];
  for (let start = 0, from = 0; from < total; start = Math.min(start + step, last)) {
    const end = Math.trunc(scaled(side, start + Math.max(tile - overlap, step) - margin));
    const to = start === last ? total : Math.min(end, total);
    const origin = Math.trunc(scaled(side, start - margin)) + Math.floor(side.trim / 2);
    if (to > from) result.push({ start: start - margin, origin, from, to });
    from = Math.max(from, to);
  }
  return result;
}

// A one-channel result as grey, or as the luma of the source's own colours.
function inColour(result, source) {
  const { height, width } = result;
  const colour = source ? bicubic(source, height, width) : blank(height, width, 3);
  const data = colour.data.map((value, n) => value + result.data[(n / 3) | 0] - lumaAt(colour.data, n - (n % 3)));
  return { ...colour, data };
}

// Runs the model over an RGB picture. Gives the result, the number of tiles, and the model's own milliseconds.
async function render(picture, model, description, preset, progress) {
  const { feeds, output, sides } = description;
  const [height, width] = feeds[0].size;
  const [rows, columns] = [spans(sides[0], picture.height, height), spans(sides[1], picture.width, width)];
  const result = blank(rows.at(-1).to, columns.at(-1).to, output.channels);
  const tiles = rows.flatMap((row) => columns.map((column) => [row, column]));
  let milliseconds = 0;
  for (const [done, [row, column]] of tiles.entries()) {
    await progress(done, tiles.length);
    const tile = region(picture, row.start, column.start, height, width);
    const tensors = [];
    for (const feed of feeds) {
      tensors[feed.index] = encoded(bicubic(tile, ...feed.size), feed, model.inputs[feed.index], preset);
    }
    const start = performance.now();
    const results = await model.run(tensors);
    milliseconds += performance.now() - start;
    decodeInto(result, results[output.index], output, preset, row, column);
  }
  const keepsColour = preset.one_channel === "luma" && feeds[0].channels === 1;
  return [output.channels === 3 ? result : inColour(result, keepsColour ? picture : null), tiles.length, milliseconds];
}
