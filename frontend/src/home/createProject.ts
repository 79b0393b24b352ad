import { client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";

/** Create a project and call `populate` with its id. If that fails, delete the project again. */
export async function createProject(name: string, populate: (id: string) => Promise<unknown>) {
  const project = await unwrapResponse(
    client.POST("/api/projects", { body: { name: name.slice(0, 200) || "Model" } }),
  );
  try {
    await populate(project.id);
  } catch (error) {
    await unwrapResponse(client.DELETE("/api/projects/{project_id}", getProjectParams(project.id)));
    throw error;
  }
  return project;
}
