// The types of a neural network for WebNN, written by nnferry.

export interface Port {
  readonly name: string;
  readonly dataType: "float32" | "float16" | "int32" | "uint32" | "int64" | "uint64" | "int8" | "uint8";
  readonly shape: readonly number[];
}

export interface Inputs $inputs

export interface Outputs $outputs

export interface Model {
  /** Arrays are flat, in row-major order. */
  run(feeds: Inputs): Promise<Outputs>;
  /** Put the tensors that last from one run to the next, if there are any, back to their first values. */
  reset(): void;
  /** Release the graph and its tensors. */
  destroy(): void;
}

export declare const inputs: readonly Port[];
export declare const outputs: readonly Port[];
export declare const properties: ReadonlyMap<string, string>;

/** Build the model for an MLContext. `source` is the weights' URL, or their bytes; by default, the .bin file. */
export declare function load(context: object, source?: string | URL | ArrayBuffer | ArrayBufferView): Promise<Model>;
