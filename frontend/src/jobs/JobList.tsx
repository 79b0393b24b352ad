import { Anchor, Divider, Stack, Text } from "@mantine/core";
import { Fragment } from "react";
import { Link } from "wouter";
import { SCREEN_BY_JOB_KIND } from "../project/screenNames";
import { QueryBoundary } from "../ui/QueryBoundary";
import { JobStatus } from "./JobStatus";
import { isActive, type Job, useJobs } from "./useJobs";

export function JobList({ onNavigate }: { onNavigate?: () => void }) {
  return (
    <QueryBoundary query={useJobs()}>
      {(jobs) => (
        <Stack gap="sm">
          {jobs.length === 0 && (
            <Text size="sm" c="dimmed">
              No jobs yet. Long-running work is listed here, and continues if you close the browser.
            </Text>
          )}
          {[...jobs.filter(isActive).reverse(), ...jobs.filter((job) => !isActive(job))].map(
            (job, index) => (
              <Fragment key={job.id}>
                {index > 0 && <Divider />}
                <JobStatus job={job} title={<JobLink job={job} onNavigate={onNavigate} />} />
              </Fragment>
            ),
          )}
        </Stack>
      )}
    </QueryBoundary>
  );
}

function JobLink({ job, onNavigate }: { job: Job; onNavigate?: () => void }) {
  const parameter =
    job.kind !== "compilation" && SCREEN_BY_JOB_KIND[job.kind] === "results" ? "model" : job.kind;
  const href = `/projects/${job.project_id}/${SCREEN_BY_JOB_KIND[job.kind]}?${parameter}=${job.item_id}`;
  return (
    <Anchor component={Link} href={href} inherit c="inherit" onClick={onNavigate}>
      {job.title}
      <Text span inherit c="dimmed" fw={400}>
        {` · ${job.project_name}`}
      </Text>
    </Anchor>
  );
}
