import { Button, Divider, Stack, Text } from "@mantine/core";
import { useDisclosure } from "@mantine/hooks";
import { useMutation } from "@tanstack/react-query";
import type { Api } from "../api/client";

import { SamplePreviews } from "../data/SamplePreviews";
import { ScoreStat } from "../data/ScoreStat";
import { SettingsForm } from "../data/SettingsForm";
import { saveSettings } from "../data/saveSettings";
import { getTaskLabel, TaskField } from "../data/TaskField";
import { Term } from "../glossary/Term";
import { JobStatus } from "../jobs/JobStatus";
import { isActive, useLiveJob } from "../jobs/useJobs";
import { Columns } from "../ui/Columns";
import { capitalize, formatCount, formatShape } from "../ui/format";
import { Notes } from "../ui/Notes";
import { Notice } from "../ui/Notice";
import { Panel } from "../ui/Panel";

interface Props {
  dataset: Api["Dataset"];
  summary: Api["DatasetSummary"] | undefined;
}

const MAX_IMAGE_PREVIEWS = 8;
const MAX_TEXT_PREVIEWS = 2;

/** Shows the detected task, the preprocessing and the original's score for confirmation. */
export function TaskPanel({ dataset, summary }: Props) {
  const job = useLiveJob(dataset.job);
  const [isEditing, { toggle }] = useDisclosure();
  const needsSettings = summary
    ? summary.problem !== null
    : !isActive(job) && job.state !== "succeeded";
  const editButton = summary && !needsSettings && (
    <Button size="xs" variant="default" aria-expanded={isEditing} onClick={toggle}>
      {isEditing ? "Hide settings" : "Change preprocessing or labels"}
    </Button>
  );
  const showsSettings = needsSettings || (isEditing && summary !== undefined);
  return (
    <Panel
      title="Task and samples"
      hint={
        summary ? `${formatCount(summary.samples, "sample")} in ${dataset.label}` : dataset.label
      }
      actions={editButton}
    >
      <Stack gap="sm">
        {job.state !== "succeeded" && !job.dismissed && <JobStatus job={job} />}
        {summary?.problem && (
          <Notice kind="error" title="These samples do not fit the model">
            {summary.problem}
          </Notice>
        )}
        {summary && <TaskSummary dataset={dataset} summary={summary} showsTask={!showsSettings} />}
        {showsSettings && (
          <>
            <Divider />
            <SettingsForm key={job.id} dataset={dataset} summary={summary} />
          </>
        )}
      </Stack>
    </Panel>
  );
}

interface TaskSummaryProps {
  dataset: Api["Dataset"];
  summary: Api["DatasetSummary"];
  /** False while the settings form, which has its own task field, is open. */
  showsTask: boolean;
}

function TaskSummary({ dataset, summary, showsTask }: TaskSummaryProps) {
  const { task, kind, inputs, previews, notes } = summary;
  const changeTask = useMutation({
    mutationFn: (task: Api["TaskChoice"]["name"]) =>
      saveSettings(dataset.id, { ...dataset.settings, task }),
  });
  const previewCount = previews[0]?.image ? MAX_IMAGE_PREVIEWS : MAX_TEXT_PREVIEWS;
  return (
    <>
      {task?.uncertain && !dataset.settings.task && (
        <Notice kind="warning" title="The task is uncertain">
          {`Billhook assumes “${getTaskLabel(task.name)}”. If that is wrong, select the task: it determines how quality is measured.`}
        </Notice>
      )}
      <Columns minWidth={250}>
        {showsTask && (
          <TaskField
            value={dataset.settings.task}
            detected={task}
            disabled={changeTask.isPending}
            onChange={changeTask.mutate}
          />
        )}
        <div>
          <Text size="sm" fw={500} mb={4}>
            <Term name="Preprocessing" />
          </Text>
          <Text size="sm">
            {capitalize(kind)} as{" "}
            {inputs.map(({ name, shape }) => `${name} [${formatShape(shape)}]`).join(", ")}
          </Text>
          <Notes notes={notes} />
        </div>
        <ScoreStat summary={summary} />
      </Columns>
      <SamplePreviews previews={previews.slice(0, previewCount)} />
    </>
  );
}
