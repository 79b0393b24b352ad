import { useMutation } from "@tanstack/react-query";
import { client, unwrapResponse } from "./client";

/**
 * A mutation that downloads the API resource at a path. A navigation cannot carry the session
 * token, so it uses a short-lived link, and the browser streams the file to disk.
 */
export function useDownload() {
  return useMutation({
    async mutationFn(path: string) {
      const { url } = await unwrapResponse(client.POST("/api/download-links", { body: { path } }));
      Object.assign(document.createElement("a"), { href: url, download: "" }).click();
    },
  });
}
