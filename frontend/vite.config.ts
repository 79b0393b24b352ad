import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import react from "@vitejs/plugin-react";
import { defineConfig, type Plugin } from "vite";

/** The server's /api/docs loads these from the build, so that it works offline. */
const swaggerUi: Plugin = {
  name: "swagger-ui",
  async generateBundle() {
    const { resolve } = createRequire(import.meta.url);
    for (const name of ["swagger-ui-bundle.js", "swagger-ui.css"]) {
      const source = await readFile(resolve(`swagger-ui-dist/${name}`));
      this.emitFile({ type: "asset", fileName: `swagger/${name}`, source });
    }
  },
};

export default defineConfig({
  root: import.meta.dirname,
  cacheDir: "../node_modules/.vite",
  plugins: [react(), swaggerUi],
  build: {
    outDir: "../backend/billhook/api/static",
    emptyOutDir: true,
    assetsInlineLimit: 0, // The content security policy allows no data: fonts.
    chunkSizeWarningLimit: 800, // ECharts, which is loaded after the first paint.
    reportCompressedSize: false,
  },
  server: { proxy: { "/api": { target: "http://127.0.0.1:5543", changeOrigin: false } } },
});
