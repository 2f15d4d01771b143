/** Runs Graphviz off the main thread. It is given sizes and numbers, never a report's text. */

import { instance, type Graph } from "@viz-js/viz";

const SAMPLE =
  "digraph { subgraph cluster { { rank=same; a -> b } } b -> c -> d; b -> d [label=x] }";

// WebAssembly is compiled as each function is first called, so a sample takes that off a real graph.
const viz = instance().then((ready) => {
  ready.renderString(SAMPLE, { format: "json0" });
  return ready;
});

addEventListener("message", async ({ data }: MessageEvent<Graph>) => {
  try {
    postMessage({ layout: JSON.parse((await viz).renderString(data, { format: "json0" })) });
  } catch (error) {
    postMessage({ error: `${error}` });
  }
});
