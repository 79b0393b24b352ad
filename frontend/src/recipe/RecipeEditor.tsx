import { Button, Group, Stack, Tabs } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Download } from "lucide-react";
import { type Api, client, isClientError, unwrapResponse } from "../api/client";
import { useDownload } from "../api/useDownload";
import { useLatestQuery } from "../api/useLatestQuery";
import { getPlanParams } from "../plan/usePlans";
import { useProject } from "../project/context";
import { useParameterNames } from "../project/useLayerNames";
import { ActionButton } from "../ui/ActionButton";
import { CodeBlock } from "../ui/CodeBlock";
import { Columns } from "../ui/Columns";
import { openDialog } from "../ui/FormDialog";
import { Notes } from "../ui/Notes";
import { Notice } from "../ui/Notice";
import { Panel } from "../ui/Panel";
import { useDraft } from "../ui/useDraft";
import { useSearchParameter } from "../ui/useSearchParameter";
import { NameTable } from "./NameTable";
import { ProposalForm } from "./ProposalForm";
import { ScheduleFields } from "./ScheduleFields";
import { Timeline } from "./Timeline";

type SavedPlan = Api["SavedPlanDetail"];

/** Includes the base revision, so that saving detects a concurrent change. */
type RecipeEdits = Pick<SavedPlan, "revision" | "schedule">;

export function RecipeEditor({ saved }: { saved: SavedPlan }) {
  const { model } = useProject();
  const names = useParameterNames(model);
  const download = useDownload();
  const { draft, setDraft, discard } = useDraft<RecipeEdits>(`recipe/${saved.id}`);
  const { revision, schedule } = draft ?? saved;
  const setSchedule = (schedule: Api["Schedule"]) => setDraft({ revision, schedule });
  const planParams = getPlanParams(saved.id);

  const preview = useLatestQuery(
    "recipe",
    { planId: saved.id, namesUpdatedAt: names.dataUpdatedAt, body: { schedule } },
    ({ body }) =>
      unwrapResponse(client.POST("/api/plans/{plan_id}/recipe/preview", { ...planParams, body })),
  );
  const save = useMutation({
    mutationFn: async (body: RecipeEdits) =>
      unwrapResponse(client.PATCH("/api/plans/{plan_id}", { ...planParams, body })),
  });
  function saveAndContinue(next?: () => void, baseRevision = revision) {
    if (!draft) return next?.();
    const onSuccess = () => {
      discard();
      next?.();
    };
    save.mutate({ schedule, revision: baseRevision }, { onSuccess });
  }
  function downloadFile(format: "yaml" | "json" | "csv") {
    saveAndContinue(() => download.mutate(`/api/plans/${saved.id}/recipe?format=${format}`));
  }

  const isRejected = isClientError(preview.error);
  const hasConflict = draft && draft.revision !== saved.revision && !save.isPending;
  const openProposalDialog = () =>
    openDialog("Propose a schedule", <ProposalForm onDone={setSchedule} />);
  const scheduleActions = (
    <>
      {draft && (
        <>
          <Button size="xs" variant="subtle" color="gray" onClick={discard}>
            Discard changes
          </Button>
          <ActionButton
            size="xs"
            variant="light"
            disabled={isRejected}
            loading={save.isPending}
            onClick={() => saveAndContinue()}
          >
            Save changes
          </ActionButton>
        </>
      )}
      <Button size="xs" variant="default" onClick={openProposalDialog}>
        Propose from your training
      </Button>
    </>
  );
  return (
    <>
      {hasConflict && (
        <Notice kind="warning" title="This plan was changed elsewhere while you edited it">
          <Group gap="xs" mt={4}>
            <Button size="xs" variant="default" onClick={discard}>
              Load that version
            </Button>
            <Button
              size="xs"
              variant="default"
              onClick={() => saveAndContinue(undefined, saved.revision)}
            >
              Overwrite it with mine
            </Button>
          </Group>
        </Notice>
      )}
      <Columns minWidth={480}>
        <Panel title="Schedule" actions={scheduleActions}>
          <Stack gap="sm">
            <Timeline
              schedule={schedule}
              curve={preview.data?.curve ?? []}
              onChange={setSchedule}
            />
            <ScheduleFields schedule={schedule} onChange={setSchedule} />
            {preview.error && <Notice kind="error">{preview.error.message}</Notice>}
          </Stack>
        </Panel>
        <ExportPanel preview={preview.data} isStale={isRejected} downloadFile={downloadFile} />
      </Columns>
      <NameTable names={(preview.data?.names ?? names.data)?.parameters ?? []} />
    </>
  );
}

interface ExportProps {
  preview: Api["RecipePreview"] | undefined;
  /** The current schedule is invalid, so `preview` belongs to an earlier one. */
  isStale: boolean;
  downloadFile: (format: "yaml" | "json" | "csv") => void;
}

function ExportPanel({ preview, isStale, downloadFile }: ExportProps) {
  const [tab, setTab] = useSearchParameter("tab");
  if (!preview)
    return (
      <Panel title="Export" hint={isStale ? "Available once the schedule is valid." : "Loading…"} />
    );
  const codeByTab = {
    "recipe.yaml": preview.yaml,
    "Training loop": preview.training_loop,
    Trainer: preview.trainer,
  };
  const [activeTab, code] = Object.entries(codeByTab).find(([name]) => name === tab) ?? [
    "recipe.yaml",
    preview.yaml,
  ];
  const actions = (
    <>
      <ActionButton
        size="xs"
        variant="default"
        disabled={isStale}
        onClick={() => downloadFile("csv")}
      >
        Layers as CSV
      </ActionButton>
      <ActionButton
        size="xs"
        variant="default"
        disabled={isStale}
        onClick={() => downloadFile("json")}
      >
        Plan as JSON
      </ActionButton>
      <ActionButton
        size="xs"
        leftSection={<Download size={14} />}
        disabled={isStale || !preview.yaml}
        onClick={() => downloadFile("yaml")}
      >
        Download recipe
      </ActionButton>
    </>
  );
  return (
    <Panel title="Export" actions={actions}>
      <Tabs value={activeTab} onChange={setTab}>
        <Tabs.List mb="xs">
          {Object.keys(codeByTab).map((name) => (
            <Tabs.Tab key={name} value={name}>
              {name}
            </Tabs.Tab>
          ))}
        </Tabs.List>
        <Tabs.Panel value={activeTab}>
          {code ? (
            <CodeBlock label={activeTab} code={code} height={480} />
          ) : (
            <Notice kind="warning" title="There is no recipe yet">
              {preview.problem}
            </Notice>
          )}
        </Tabs.Panel>
      </Tabs>
      <Notes notes={preview.notes} />
    </Panel>
  );
}
