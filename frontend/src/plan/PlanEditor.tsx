import { Box, Flex } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { useDeferredValue, useMemo } from "react";
import type { Api } from "../api/client";
import { ProfileWarnings } from "../profiles/ProfileWarnings";
import { useItems } from "../project/context";
import { Panel } from "../ui/Panel";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { GoalPanel } from "./GoalPanel";
import type { Goal } from "./goals";
import { PlanActions } from "./PlanActions";
import { PlanMetrics } from "./PlanMetrics";
import { PlanTable } from "./PlanTable";
import { ProfileFields } from "./ProfileFields";
import { SparsityByLayer } from "./SparsityByLayer";
import { TradeOffChart } from "./TradeOffChart";
import { type ProfilePair, usePlanDraft } from "./usePlanDraft";
import { VersionList } from "./VersionList";

interface Props {
  profiles: ProfilePair;
  versions: Api["SavedPlan"][];
  /** The version that the edits start from. Saving creates a new version. */
  version: Api["SavedPlan"] | undefined;
  /** The version's goal, or else the default. */
  initialGoal: Goal;
}

export const PLAN_DESCRIPTION = "Choose how much quality to trade for speed.";
const MAX_LIVE_LAYERS = 200;
const LAYER_REDRAW_DELAY_MS = 250;
const DRAG_HINT =
  "Each point is the plan with the lowest loss at that position. Drag along the curve.";
const SINGLE_PLAN_HINT =
  "There is only one plan: each layer is pinned or excluded, or gains no time.";

export function PlanEditor({ profiles, versions, version, initialGoal }: Props) {
  const { speed, loss, lossItem, speedItem } = profiles;
  const draft = usePlanDraft(profiles, version, initialGoal);
  const { goal, points, predicted, curveError, error } = draft;
  const siblingVersions = versions.filter(
    (candidate) =>
      candidate.loss_profile_id === lossItem.id &&
      candidate.speed_profile_id === (speedItem?.id ?? null),
  );
  const { items: models } = useItems("model");
  const siblingIds = siblingVersions.map(({ id }) => id).join();
  const results = useMemo(
    () => models.filter(({ ready, plan_id }) => ready && plan_id && siblingIds.includes(plan_id)),
    [models, siblingIds],
  );
  // Redrawing many layers would delay the metrics during a drag, so it waits for a pause.
  const [settledLayers] = useDebouncedValue(draft.layers, LAYER_REDRAW_DELAY_MS);
  const isLarge = loss.layers.length > MAX_LIVE_LAYERS;
  const layers = useDeferredValue((isLarge && settledLayers) || draft.layers);
  const curveProps = points && predicted && { goal, onChange: draft.setGoal, points, predicted };
  const changes = draft.isModified ? ", with unsaved changes" : "";
  return (
    <Screen
      title="Plan"
      description={version ? version.name + changes : PLAN_DESCRIPTION}
      actions={<PlanActions {...{ draft, profiles, version, siblingVersions }} />}
    >
      <ProfileWarnings speed={speed} loss={loss} />
      <QueryBoundary query={{ data: curveProps, error: curveError }} height={480}>
        {(curveProps) => (
          <>
            <PlanMetrics
              layers={draft.layers ?? []}
              predicted={curveProps.predicted}
              speed={speed}
              loss={loss}
            />
            <Flex gap="md" wrap="wrap">
              <Box flex="100 1 420px" miw={0} display="grid">
                <Panel
                  title={`${goal.kind === "sparsity" || !speed ? "Sparsity" : "Speed"} against quality`}
                  hint={curveProps.points.length > 1 ? DRAG_HINT : SINGLE_PLAN_HINT}
                >
                  <TradeOffChart {...curveProps} results={results} />
                </Panel>
              </Box>
              <Box flex="1 1 270px" miw={0} display="grid">
                <GoalPanel {...curveProps} errorMessage={error?.message}>
                  <ProfileFields profiles={profiles} version={version} />
                </GoalPanel>
              </Box>
            </Flex>
          </>
        )}
      </QueryBoundary>

      {layers && (
        <>
          <SparsityByLayer layers={layers} />
          <PlanTable
            layers={layers}
            loss={loss}
            overrides={goal.overrides}
            onChange={draft.setOverrides}
            errorMessage={error?.message}
          />
        </>
      )}
      <VersionList versions={versions} current={version?.id} />
    </Screen>
  );
}
