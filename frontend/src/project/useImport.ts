import { notifications } from "@mantine/notifications";
import type { Api } from "../api/client";
import { useUpload } from "../api/useUpload";

/** Upload files for the server to sort into a model and samples, in `projectId` or a new project. */
export function useImport(projectId?: string) {
  return useUpload(async (files, sendFiles) => {
    const fields: Record<string, string> = projectId ? { project_id: projectId } : {};
    const result = await sendFiles<Api["ImportResult"]>("/api/imports", files, fields);
    if (result.ignored.length > 0) {
      const message = result.ignored.slice(0, 10).join(", ");
      notifications.show({
        color: "yellow",
        title: "Some files were not used",
        message,
        autoClose: 10_000,
      });
    }
    return result;
  });
}
