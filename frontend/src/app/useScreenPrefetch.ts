import { usePrefetchQuery, useQuery, useQueryClient } from "@tanstack/react-query";
import { useEffect } from "react";
import { getDetailQueryOptions, getItemsQueryOptions } from "../api/items";
import { preloadCharts } from "../charts/Chart";
import { getPlansQueryOptions } from "../plan/usePlans";
import { getCurvesQueryOptions } from "../profiles/curves";
import type { ScreenName } from "../project/screenNames";
import { useSelectedItem } from "../ui/useSearchParameter";
import { SCREENS } from "./screenComponents";

const SCREENS_WITH_CHARTS = new Set<ScreenName>(["results", "profiles", "plan", "recipe"]);
const SCREENS_WITH_PROFILE = new Set<ScreenName>(["model", "profiles", "plan"]);

/** Fetch a screen's chunks and documents in parallel with the model summary, not after it. */
export function useScreenPrefetch(projectId: string, screen: ScreenName | undefined) {
  const queryClient = useQueryClient();
  usePrefetchQuery(getItemsQueryOptions("dataset", projectId));
  const profiles = useQuery(getItemsQueryOptions("profile", projectId)).data ?? [];
  const [profile] = useSelectedItem(
    "profile",
    profiles.filter(({ ready }) => ready),
  );

  useEffect(() => {
    if (!screen) return;
    void SCREENS[screen].Component.preload();
    if (SCREENS_WITH_CHARTS.has(screen)) void preloadCharts();
    if (screen === "plan" || screen === "recipe")
      void queryClient.prefetchQuery(getPlansQueryOptions(projectId));
  }, [screen, projectId, queryClient]);

  useEffect(() => {
    if (!profile || !screen || !SCREENS_WITH_PROFILE.has(screen)) return;
    void queryClient.prefetchQuery(getDetailQueryOptions("profile", profile));
    if (screen === "profiles") void queryClient.prefetchQuery(getCurvesQueryOptions(profile.id));
  }, [screen, profile, queryClient]);
}
