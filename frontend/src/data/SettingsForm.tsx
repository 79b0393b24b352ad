import { Button, Checkbox, FileButton, Group, Select, Text } from "@mantine/core";
import { useState } from "react";
import type { Api } from "../api/client";
import { useUpload } from "../api/useUpload";
import { useProject } from "../project/context";
import { ActionButton } from "../ui/ActionButton";
import { Columns } from "../ui/Columns";
import { Notice } from "../ui/Notice";
import { ServerForm } from "../ui/ServerForm";
import { ImageFields } from "./ImageFields";
import { saveSettings } from "./saveSettings";
import {
  AudioFields,
  LabelFields,
  type SettingsFieldProps,
  TableFields,
  TextFields,
} from "./settingsFields";
import { TaskField } from "./TaskField";
import { useSampleChoices } from "./useSampleChoices";

interface Props {
  dataset: Api["Dataset"];
  /** Undefined if validation failed. The model's inputs then determine the fields. */
  summary: Api["DatasetSummary"] | undefined;
}

type SampleKind = Api["DatasetSummary"]["kind"];

/** Return the sample kinds that can feed `inputs`, judging by their types and ranks. */
function listPossibleKinds(inputs: readonly Api["PortSummary"][]): SampleKind[] {
  const kinds = inputs.flatMap(({ dtype, declared }): SampleKind[] => {
    if (/^int(32|64)/.test(dtype ?? "")) return ["text"];
    if (declared === null) return ["images", "audio", "table"];
    return declared.length > 2 ? ["images"] : ["audio", "table"];
  });
  return [...new Set(kinds)];
}

/** Edits how a dataset is read and scored, and adds missing files to it. */
export function SettingsForm({ dataset, summary }: Props) {
  const [settings, setSettings] = useState(dataset.settings);
  const update = (changes: typeof settings) => setSettings({ ...settings, ...changes });

  const modelInputs = useProject().summary.inputs;
  const kinds = summary ? [summary.kind] : listPossibleKinds(modelInputs);
  const isKind = (kind: SampleKind) => kinds.includes(kind);
  const resolved = settings.preset === dataset.settings.preset ? summary?.preprocessing : null;
  return (
    <ServerForm
      submit={() => saveSettings(dataset.id, settings)}
      renderActions={(isPending) => (
        <Group gap="xs">
          <ActionButton type="submit" loading={isPending}>
            Check again
          </ActionButton>
          <AddFilesButton datasetId={dataset.id} />
        </Group>
      )}
    >
      {(getError) => {
        const fieldProps = { settings, update, getError };
        return (
          <>
            {isKind("images") && <ImageFields {...fieldProps} resolved={resolved} />}
            {isKind("text") && <TextFields {...fieldProps} />}
            {isKind("audio") && <AudioFields {...fieldProps} />}
            {isKind("table") && <TableFields {...fieldProps} />}
            {summary?.kind !== "arrays" && <LabelFields {...fieldProps} />}
            <Columns>
              <TaskField
                value={settings.task}
                detected={summary?.task}
                onChange={(task) => update({ task })}
              />
              {summary?.metrics.map((metric) => (
                <OutputField key={metric.output} detected={metric} {...fieldProps} />
              ))}
            </Columns>
            {(summary?.labelled !== false || dataset.settings.use_labels === false) && (
              <Checkbox
                label="Use the labels"
                description="Without them, the original's answers are the reference."
                checked={settings.use_labels ?? true}
                onChange={(event) => update({ use_labels: event.target.checked })}
              />
            )}
          </>
        );
      }}
    </ServerForm>
  );
}

function OutputField({
  detected,
  settings,
  update,
}: SettingsFieldProps & { detected: Api["OutputMetric"] }) {
  const { metrics } = useSampleChoices();
  const { output, metric, reason, ambiguous } = detected;
  const selectedMetric = settings.metrics?.[output];
  const needsSelection = ambiguous && !selectedMetric;
  return (
    <Select
      label={`Type of the output “${output}”`}
      description={`${metrics[selectedMetric ?? metric] ?? ""}${selectedMetric ? "" : ` Chosen because ${reason}.`}`}
      inputWrapperOrder={["label", "input", "description", "error"]}
      placeholder={`Probably ${metric.replace("_", " ")}`}
      error={needsSelection && "The samples are ambiguous. Select the output type."}
      data={Object.keys(metrics).map((value) => ({ value, label: value.replace("_", " ") }))}
      value={needsSelection ? null : (selectedMetric ?? metric)}
      onChange={(value) =>
        update({ metrics: { ...settings.metrics, [output]: value as typeof metric } })
      }
    />
  );
}

function AddFilesButton({ datasetId }: { datasetId: string }) {
  const upload = useUpload((files, sendFiles) =>
    sendFiles(`/api/datasets/${datasetId}/files`, files),
  );
  return (
    <>
      <FileButton
        key={upload.submittedAt}
        multiple
        inputProps={{ "aria-label": "Files to add" }}
        onChange={(files) => files.length > 0 && upload.mutate(files)}
      >
        {(props) => (
          <Button {...props} variant="default" loading={upload.isPending}>
            Add files
          </Button>
        )}
      </FileButton>
      <Text size="xs" c="dimmed">
        Labels, classes.txt, tokenizer.json, preprocessor_config.json or more samples.
      </Text>
      {upload.error && <Notice kind="error">{upload.error.message}</Notice>}
    </>
  );
}
