import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { abbreviateNames } from "../layers/abbreviateNames";

export const NAMES_QUERY_KEY = "names";

/** Fetch the model's parameter names. They change through a correction or a job of the model. */
export function useParameterNames(model: Api["Model"] | undefined) {
  return useQuery({
    queryKey: [NAMES_QUERY_KEY, model?.id, model?.job.id, model?.job.state === "succeeded"],
    queryFn: () =>
      unwrapResponse(client.GET("/api/models/{item_id}/names", getItemParams(model?.id ?? ""))),
    enabled: model?.ready === true,
    staleTime: "static",
    placeholderData: keepPreviousData,
  });
}

/** Return lookups from layer ids such as `onnx::Conv_497` to restored parameter names. */
export function useLayerNames(model: Api["Model"] | undefined) {
  const { data, isPending } = useParameterNames(model);
  return useMemo(() => {
    if (isPending) return undefined;
    const layers = data?.parameters ?? [];
    const fullNames = layers.map(({ layer, name }) => (name ?? layer).replace(/\.weight$/, ""));
    const createLookup = (names: readonly string[]) => {
      const byLayer = new Map(layers.map(({ layer }, index) => [layer, names[index]]));
      return (id: string) => byLayer.get(id) ?? id;
    };
    return {
      getLayerName: createLookup(abbreviateNames(fullNames)),
      getFullLayerName: createLookup(fullNames),
    };
  }, [data, isPending]);
}
