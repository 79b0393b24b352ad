import { Anchor, Button, Drawer, RingProgress, Text } from "@mantine/core";
import { useDisclosure, useHotkeys } from "@mantine/hooks";
import { ListChecks } from "lucide-react";
import { Link } from "wouter";
import { JobList } from "./JobList";
import { isActive, useJobs } from "./useJobs";

/** The header button that shows the running job and opens the job list. */
export function JobsButton() {
  const [opened, { close, toggle }] = useDisclosure();
  useHotkeys([["j", toggle]]);
  const activeJobs = useJobs().data?.filter(isActive) ?? [];
  const currentJob = activeJobs.find((job) => job.state === "running") ?? activeJobs.at(-1);
  const progressRing = currentJob && (
    <RingProgress
      size={22}
      thickness={3}
      rootColor="var(--mantine-color-body)"
      sections={[{ value: 100 * currentJob.progress, color: "leaf.5" }]}
    />
  );
  return (
    <>
      <Button
        variant={currentJob ? "light" : "subtle"}
        color={currentJob ? undefined : "gray"}
        size="xs"
        aria-haspopup="dialog"
        leftSection={progressRing ?? <ListChecks size={16} />}
        onClick={toggle}
      >
        <Text span inherit truncate maw="min(20rem, 30vw)" lh={2}>
          {currentJob?.title ?? "Jobs"}
          {activeJobs.length > 1 && ` and ${activeJobs.length - 1} more`}
        </Text>
      </Button>
      <Drawer
        opened={opened}
        onClose={close}
        position="right"
        closeButtonProps={{ "aria-label": "Close" }}
        title={
          <Anchor component={Link} href="/jobs" c="inherit" fw={620} onClick={close}>
            Jobs
          </Anchor>
        }
      >
        <JobList onNavigate={close} />
      </Drawer>
    </>
  );
}
