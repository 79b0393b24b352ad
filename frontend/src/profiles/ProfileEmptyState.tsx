import { Button } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { ChartNoAxesColumn } from "lucide-react";
import { JobCard, JobPendingHint } from "../jobs/JobStatus";
import { isActive } from "../jobs/useJobs";
import { useItems, useProject } from "../project/context";
import { ScreenLink } from "../project/ScreenLink";
import { ActionButton } from "../ui/ActionButton";
import { EmptyState } from "../ui/EmptyState";
import { startProfile, useNewProfile } from "./NewProfile";

/** Shown while a project has no profile: the next step, or the progress of the first profile. */
export function ProfileEmptyState() {
  const { project } = useProject();
  const job = useItems("profile").items.find((item) => !item.ready)?.job;
  const hasSamples = useItems("dataset").items.some((item) => item.ready || isActive(item.job));
  const start = useMutation({ mutationFn: () => startProfile(project.id, {}) });
  const openNewProfile = useNewProfile();
  const startButtonProps = { loading: start.isPending, onClick: () => start.mutate() };

  if (job && isActive(job)) {
    return (
      <>
        <JobCard job={job} />
        <JobPendingHint />
      </>
    );
  }
  const actions = hasSamples ? (
    <>
      <Button variant="default" onClick={openNewProfile}>
        Choose pattern, shape or cores
      </Button>
      <ActionButton {...startButtonProps}>Profile the model</ActionButton>
    </>
  ) : (
    <>
      <ActionButton variant="default" {...startButtonProps}>
        Profile without samples
      </ActionButton>
      <ScreenLink to="data">Add samples</ScreenLink>
    </>
  );
  return (
    <>
      {job && <JobCard job={job} />}
      <EmptyState icon={ChartNoAxesColumn} title="No profile yet" actions={actions}>
        A profile measures what pruning each layer gains in time and costs in quality. Plans are
        made from it.
        {!hasSamples &&
          " Without samples the cost is only a rough estimate, good for a recipe but not for a faster model now."}
      </EmptyState>
    </>
  );
}
