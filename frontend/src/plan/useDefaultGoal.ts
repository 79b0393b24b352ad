import { useQuery } from "@tanstack/react-query";
import { client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useProject } from "../project/context";

type Source = { dataset_id: string } | { loss_profile_id: string };

/** Fetch the default goal of a dataset or a loss profile, or the reason why it has none. */
export function useDefaultGoal(source: Source | undefined) {
  const { path } = getProjectParams(useProject().project.id).params;
  return useQuery({
    queryKey: ["default goal", source],
    queryFn: () =>
      unwrapResponse(
        client.GET("/api/projects/{project_id}/default-goal", { params: { path, query: source } }),
      ),
    enabled: source !== undefined,
  });
}
