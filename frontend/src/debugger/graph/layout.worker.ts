/** Runs Graphviz off the main thread. It is given sizes and numbers, never a report's text. */

import { instance, type Graph } from "@viz-js/viz";

const viz = instance();

addEventListener("message", async ({ data }: MessageEvent<Graph>) => {
  try {
    postMessage({ layout: JSON.parse((await viz).renderString(data, { format: "json0" })) });
  } catch (error) {
    postMessage({ error: `${error}` });
  }
});
