import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

// The HTML export inlines this build, so it has to stay one script, one stylesheet with its fonts
// inside, and one classic worker. See backend/gradblame/report/html.py.
export default defineConfig({
  plugins: [react()],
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
