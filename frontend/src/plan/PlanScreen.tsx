import { Skeleton } from "@mantine/core";
import { useItemDetail } from "../api/items";
import { ProfileEmptyState } from "../profiles/ProfileEmptyState";
import { useProfiles } from "../profiles/useProfiles";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSearchParameter } from "../ui/useSearchParameter";
import { DENSE_GOAL, type Goal } from "./goals";
import { PLAN_DESCRIPTION, PlanEditor } from "./PlanEditor";
import { useDefaultGoal } from "./useDefaultGoal";
import { usePlans } from "./usePlans";

/** Resolves the plan's profiles: those of the version in the URL, or else the selected ones. */
export default function PlanScreen() {
  const profiles = useProfiles();
  const plans = usePlans();
  const [planId] = useSearchParameter("plan");
  const version = plans.data?.find((plan) => plan.id === planId);
  const findProfile = (id: string | null) => profiles.items.find((item) => item.id === id);
  const versionLossId = version?.loss_profile_id;
  const speedItem = versionLossId ? findProfile(version.speed_profile_id) : profiles.speedItem;
  const lossItem = versionLossId ? findProfile(versionLossId) : profiles.lossItem;
  const speed = useItemDetail("profile", speedItem);
  const loss = useItemDetail("profile", lossItem);

  const defaultGoal = useDefaultGoal(lossItem && { loss_profile_id: lossItem.id }).data;
  const initialGoal = (version?.goal ?? (defaultGoal && (defaultGoal.goal ?? DENSE_GOAL))) as
    | Goal
    | undefined;

  if (initialGoal && plans.data && lossItem && loss.data?.loss && (!speedItem || speed.data)) {
    return (
      <PlanEditor
        key={`${lossItem.id} ${version?.id}`}
        versions={plans.data}
        version={version}
        initialGoal={initialGoal}
        profiles={{ speedItem, lossItem, speed: speed.data?.speed, loss: loss.data.loss }}
      />
    );
  }
  return (
    <Screen title="Plan" description={PLAN_DESCRIPTION}>
      <QueryBoundary query={profiles.query}>
        {() => (lossItem ? <Skeleton height={420} /> : <ProfileEmptyState />)}
      </QueryBoundary>
    </Screen>
  );
}
