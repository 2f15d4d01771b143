/** Owns the layout worker. Graphviz cannot be interrupted, so cancelling replaces the worker. */

import type { Graph } from "@viz-js/viz";
import servedUrl from "./layout.worker?worker&url";

/** The part of Graphviz's JSON that is used. Subgraphs come first among the objects. */
export interface GraphvizLayout {
  bb: string;
  objects?: { name: string; pos?: string }[];
  edges?: { id?: string; pos?: string; lp?: string }[];
}

/** An exported file carries the worker's script, compressed and in base64. */
async function scriptUrl(): Promise<string> {
  const packed = document.getElementById("layout-worker")?.textContent;
  if (!packed) return servedUrl;
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const script = await new Response(stream).arrayBuffer();
  return URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
}

interface Runner {
  worker: Worker;
  /** Rejects if the script cannot be loaded, which may be before the first request. */
  failure: Promise<never>;
}

let url: Promise<string> | undefined;
let idle: Promise<Runner> | undefined;

async function start(): Promise<Runner> {
  const worker = new Worker(await (url ??= scriptUrl()));
  const failure = new Promise<never>((_, reject) => {
    worker.onerror = () => reject(new Error("The layout worker did not start."));
  });
  failure.catch(() => {});
  return { worker, failure };
}

/** Compiles Graphviz ahead of the first graph. */
export function warmUpLayout() {
  (idle ??= start()).catch(() => {});
}

export async function runGraphviz(graph: Graph, signal: AbortSignal): Promise<GraphvizLayout> {
  const taken = idle ?? start();
  idle = undefined;
  const { worker, failure } = await taken;
  const release = () => (idle ? worker.terminate() : (idle = taken));
  if (signal.aborted) release();
  signal.throwIfAborted();
  const answer = new Promise<GraphvizLayout>((resolve, reject) => {
    worker.onmessage = ({ data }) =>
      data.error ? reject(new Error(data.error)) : resolve(data.layout);
    signal.addEventListener("abort", () => reject(signal.reason));
    worker.postMessage(graph);
  });
  try {
    const layout = await Promise.race([answer, failure]);
    release();
    return layout;
  } catch (error) {
    worker.terminate();
    throw error;
  }
}
