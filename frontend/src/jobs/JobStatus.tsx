import { Badge, Group, Paper, Progress, Stack, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { client, unwrapResponse } from "../api/client";
import { ActionButton } from "../ui/ActionButton";
import { formatDuration, formatTimestamp } from "../ui/format";
import { Notice } from "../ui/Notice";
import { IntermediateResult } from "./IntermediateResult";
import { isActive, type Job, useLiveJob, useSuppressNotification } from "./useJobs";

const STATE_COLORS = {
  queued: "gray",
  running: "blue",
  succeeded: "leaf",
  failed: "red",
  cancelled: "gray",
};

function describeJob(job: Job): string {
  if (job.state === "queued")
    return "Queued: jobs run one at a time, so that timings are accurate.";
  if (job.state === "running") {
    const remainingTime =
      job.seconds_left == null ? "" : ` · about ${formatDuration(job.seconds_left)} left`;
    return `${job.step || "Starting"}${remainingTime}`;
  }
  const endTime = job.finished_at ?? job.created_at;
  const seconds = job.started_at && (Date.parse(endTime) - Date.parse(job.started_at)) / 1000;
  return `${formatTimestamp(endTime)}${seconds ? ` · took ${formatDuration(seconds)}` : ""}`;
}

/** A job's step, progress and remaining time, or its error, with cancel and retry buttons. */
export function JobStatus({ job, title = job.title }: { job: Job; title?: ReactNode }) {
  useSuppressNotification(job.id);
  const active = isActive(job);
  const params = { path: { job_id: job.id } };
  const cancel = useMutation({
    mutationFn: () => unwrapResponse(client.POST("/api/jobs/{job_id}/cancel", { params })),
  });
  const retry = useMutation({
    mutationFn: () => unwrapResponse(client.POST("/api/jobs/{job_id}/retry", { params })),
  });
  const dismiss = useMutation({
    mutationFn: () => unwrapResponse(client.POST("/api/jobs/{job_id}/dismiss", { params })),
  });
  const hasStopped = job.state === "failed" || job.state === "cancelled";
  const renderButton = (label: string, mutation: { isPending: boolean; mutate: () => void }) => (
    <ActionButton
      size="compact-xs"
      variant="default"
      flex="none"
      loading={mutation.isPending}
      onClick={() => mutation.mutate()}
    >
      {label}
    </ActionButton>
  );
  return (
    <Stack gap={6}>
      <Group gap="xs" wrap="nowrap">
        <Text size="sm" fw={550} flex={1}>
          {title}
        </Text>
        <Badge color={STATE_COLORS[job.state]} flex="none">
          {job.state}
        </Badge>
        {active && renderButton("Cancel", cancel)}
        {hasStopped && job.retryable && renderButton("Retry", retry)}
        {hasStopped && !job.dismissed && renderButton("Dismiss", dismiss)}
      </Group>
      {active && (
        <Progress
          value={100 * job.progress}
          size="sm"
          transitionDuration={0}
          aria-label={job.title}
        />
      )}
      <Text size="xs" c="dimmed">
        {describeJob(job)}
        {job.worker && job.worker !== "local" && ` · on ${job.worker}`}
      </Text>
      {job.state === "failed" && !job.dismissed && <Notice kind="error">{job.error}</Notice>}
    </Stack>
  );
}

/** The placeholder for an item whose job has not succeeded. */
export function JobCard({ job }: { job: Job }) {
  const liveJob = useLiveJob(job);
  if (liveJob.dismissed) return null;
  return (
    <>
      <Paper withBorder p="md">
        <JobStatus job={liveJob} />
      </Paper>
      {isActive(liveJob) && liveJob.intermediate && (
        <IntermediateResult jobId={job.id} result={liveJob.intermediate} />
      )}
    </>
  );
}

export function JobPendingHint() {
  return (
    <Text size="xs" c="dimmed" ta="center">
      The job continues if you leave this screen or close the browser.
    </Text>
  );
}
