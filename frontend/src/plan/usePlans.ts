import { queryOptions, useQuery } from "@tanstack/react-query";
import { client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useProject } from "../project/context";

export const getPlanParams = (id: string) => ({ params: { path: { plan_id: id } } });

export function getPlansQueryOptions(projectId: string) {
  return queryOptions({
    queryKey: ["plans", projectId],
    queryFn: () =>
      unwrapResponse(client.GET("/api/projects/{project_id}/plans", getProjectParams(projectId))),
  });
}

export function usePlans() {
  return useQuery(getPlansQueryOptions(useProject().project.id));
}

export function usePlan({ id, revision }: { id: string; revision: number }) {
  return useQuery({
    queryKey: ["plan", id, revision],
    queryFn: () => unwrapResponse(client.GET("/api/plans/{plan_id}", getPlanParams(id))),
    staleTime: "static",
    placeholderData: (previous) => (previous?.id === id ? previous : undefined),
  });
}
