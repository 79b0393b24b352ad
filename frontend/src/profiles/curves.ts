import { queryOptions, useQuery } from "@tanstack/react-query";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";

/** A profile's latencies and losses on a grid of sparsities, as the planner interpolates them. */
export type Curves = Api["CurveTable"];
export type LayerCurves = Curves["layers"][number];

/** An index into `Curves.sparsities`, and a precision. */
export interface LayerSetting {
  index: number;
  int8?: boolean;
}

/** Layers are ranked by their loss at this sparsity. */
export const SENSITIVITY_SPARSITY = 0.7;

export function getCurvesQueryOptions(profileId: string | undefined) {
  return queryOptions({
    queryKey: ["curves", profileId],
    queryFn: () =>
      unwrapResponse(client.GET("/api/profiles/{item_id}/curves", getItemParams(profileId ?? ""))),
    staleTime: "static",
  });
}

export function useCurves(profileId: string | undefined) {
  return useQuery({ ...getCurvesQueryOptions(profileId), enabled: profileId !== undefined });
}

/** Return the latency in ms, or null beyond the profiled range. Float-only layers ignore `int8`. */
export function getTime(layer: LayerCurves, { index, int8 }: LayerSetting): number | null {
  return (int8 && layer.int8_ms.length ? layer.int8_ms : layer.ms)[index] ?? null;
}

/** Return the loss, or null beyond the profiled range. Float-only layers ignore `int8`. */
export function getLoss(layer: LayerCurves, { index, int8 }: LayerSetting): number | null {
  return (int8 && layer.int8_losses.length ? layer.int8_losses : layer.losses)[index] ?? null;
}

/** Return the index of the last of the increasing `sparsities` that is at most `limit`. */
export function findSparsityIndex(sparsities: readonly number[], limit: number): number {
  return Math.max(
    0,
    sparsities.findLastIndex((sparsity) => sparsity <= limit + 1e-6),
  );
}

export function indexById<Layer extends { id: string }>(layers: readonly Layer[] = []) {
  return new Map(layers.map((layer) => [layer.id, layer]));
}
