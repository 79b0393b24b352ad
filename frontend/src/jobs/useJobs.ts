import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { type Api, client, hasStatus, unwrapResponse } from "../api/client";
import { queryClient } from "../api/queryClient";
import { showErrorNotification } from "../ui/showErrorNotification";

export type Job = Api["Job"];

export function isActive(job: Job): boolean {
  return job.state === "queued" || job.state === "running";
}

const jobsQuery = { queryKey: ["jobs"], queryFn: () => unwrapResponse(client.GET("/api/jobs")) };

export function useJobs() {
  return useQuery(jobsQuery);
}

/** Return the latest polled state of `job`. The copy embedded in an item may be stale. */
export function useLiveJob(job: Job): Job {
  const select = (jobs: Job[]) => jobs.find(({ id }) => id === job.id);
  return useQuery({ ...jobsQuery, select }).data ?? job;
}

const visibleJobs = new Set<{ id: string }>();

/** Suppress the failure notification of job `id` while the caller, which shows it, is mounted. */
export function useSuppressNotification(id: string) {
  useEffect(() => {
    const entry = { id };
    visibleJobs.add(entry);
    return () => void visibleJobs.delete(entry);
  }, [id]);
}

/** Return the interval in ms. Long jobs measure latency, so they are polled less often. */
function getPollInterval(jobs: Job[]): number {
  if (jobs.some((job) => job.state === "running" && (job.seconds_left ?? 0) > 10)) return 1500;
  return jobs.some(isActive) ? 500 : 3000;
}

/** Poll the job list. On a state change, invalidate the other queries and notify of failures. */
export function useJobPolling() {
  const query = useQuery({
    ...jobsQuery,
    refetchInterval: ({ state }) =>
      !hasStatus(state.error, 401) && getPollInterval(state.data ?? []),
  });
  const previousStates = useRef<Map<string, Job["state"]>>(null);
  useEffect(() => {
    if (!query.data) return;
    const previous = previousStates.current;
    previousStates.current = new Map(query.data.map((job) => [job.id, job.state]));
    const changedJobs = query.data.filter((job) => previous && previous.get(job.id) !== job.state);
    if (changedJobs.length === 0) return;
    void queryClient.invalidateQueries({ predicate: ({ queryKey }) => queryKey[0] !== "jobs" });
    for (const job of changedJobs.filter(({ state }) => state === "failed")) {
      if (visibleJobs.values().some(({ id }) => id === job.id)) continue;
      showErrorNotification(job.error ?? "", `${job.title} failed`);
    }
  }, [query.data]);
  return query;
}
