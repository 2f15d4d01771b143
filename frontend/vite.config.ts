import react from "@vitejs/plugin-react";
import { appendFileSync, readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

/** Vite lists the licences of the page's own modules, but not of its fonts or its worker's. */
function otherLicenses(): Plugin {
  const read = (path: string) => readFileSync(`node_modules/${path}`, "utf8");
  return {
    name: "other-licenses",
    writeBundle({ dir }) {
      const notices = {
        Inter: read("@fontsource-variable/inter/LICENSE"),
        "JetBrains Mono": read("@fontsource-variable/jetbrains-mono/LICENSE"),
        "Viz.js (MIT), Graphviz (EPL) and Expat (MIT)": /\/\*!(.*?)\*\//s.exec(
          read("@viz-js/viz/dist/viz.js"),
        )?.[1],
      };
      for (const [name, text] of Object.entries(notices)) {
        appendFileSync(`${dir}/licenses.md`, `\n## ${name}\n\n${text}`);
      }
    },
  };
}

// The HTML export inlines this build, so it has to stay one script, one stylesheet with its fonts
// inside, and one classic worker. See backend/gradblame/report/html.py.
export default defineConfig({
  plugins: [react(), otherLicenses()],
  worker: { format: "iife" },
  build: {
    outDir: "../backend/gradblame/page",
    emptyOutDir: true,
    assetsInlineLimit: (path) => path.endsWith(".woff2") || path.endsWith(".svg"),
    modulePreload: false,
    cssTarget: ["chrome123", "firefox121", "safari17.5"],
    chunkSizeWarningLimit: 1500,
    reportCompressedSize: false,
    license: { fileName: "licenses.md" },
  },
});
