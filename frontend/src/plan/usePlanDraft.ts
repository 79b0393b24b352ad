import { useQuery } from "@tanstack/react-query";
import { useCallback, useMemo } from "react";
import { type Api, ApiError, client, isClientError, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useLatestQuery } from "../api/useLatestQuery";
import { useProject } from "../project/context";
import { useDraft } from "../ui/useDraft";
import { DENSE_GOAL, type Goal, isSameGoal, trimSaturatedPoints } from "./goals";

/** The speed and loss profiles that a plan is computed from. */
export interface ProfilePair {
  speedItem: Api["Profile"] | undefined;
  lossItem: Api["Profile"];
  speed: Api["SpeedProfile"] | null | undefined;
  loss: Api["LossProfile"];
}

/** The goal being edited, with the server's plan and trade-off curve for it. */
export function usePlanDraft(
  profiles: ProfilePair,
  version: Api["SavedPlan"] | undefined,
  initialGoal: Goal,
) {
  const projectParams = getProjectParams(useProject().project.id);
  const { draft, setDraft, discard } = useDraft<Goal>(
    `goal/${version?.id ?? profiles.lossItem.id}`,
  );
  const goal = draft ?? initialGoal;
  const setOverrides = useCallback(
    (overrides: Goal["overrides"]) =>
      setDraft((previous) => ({ ...(previous ?? initialGoal), overrides })),
    [setDraft, initialGoal],
  );

  const request = {
    speed_profile_id: profiles.speedItem?.id,
    loss_profile_id: profiles.lossItem.id,
    goal,
  };
  const fetchPreview = (body: Api["PlanRequest"]) =>
    unwrapResponse(
      client.POST("/api/projects/{project_id}/plans/preview", { ...projectParams, body }),
    );
  const plan = useLatestQuery("plan preview", request, fetchPreview);
  // The curve does not depend on the goal's value, so a drag does not refetch it.
  const kind: Goal["kind"] = goal.kind === "sparsity" ? "sparsity" : "speedup";
  const curve = useLatestQuery(
    "curve",
    { ...request, goal: { ...goal, kind, value: 0.5 } },
    (body) =>
      unwrapResponse(
        client.POST("/api/projects/{project_id}/plans/curve", { ...projectParams, body }),
      ),
  );
  // Fine-tuning recovers quality, so a sparsity goal keeps the whole range.
  const points = useMemo(
    () =>
      curve.data && kind === "speedup"
        ? trimSaturatedPoints(curve.data.points)
        : curve.data?.points,
    [curve.data, kind],
  );
  // A rejected goal has no plan, but the controls and the layer table are needed to correct it.
  const bestValue = plan.error instanceof ApiError ? plan.error.bestValue : undefined;
  const fallbackGoal = bestValue === undefined ? DENSE_GOAL : { ...goal, value: bestValue };
  const fallback = useQuery({
    queryKey: ["fallback plan", { ...request, goal: fallbackGoal }],
    queryFn: () => fetchPreview({ ...request, goal: fallbackGoal }),
    enabled: !plan.data && isClientError(plan.error),
    staleTime: "static",
  });
  const displayedPlan = plan.data ?? fallback.data;
  const predicted = displayedPlan?.predicted ?? (plan.error ? points?.at(-1) : undefined);
  return {
    goal,
    setGoal: setDraft,
    setOverrides,
    discard,
    request,
    isModified: !isSameGoal(goal, initialGoal),
    layers: displayedPlan?.layers,
    error: plan.error ?? curve.error,
    curveError: curve.error,
    points,
    predicted,
  };
}

export type PlanDraft = ReturnType<typeof usePlanDraft>;
