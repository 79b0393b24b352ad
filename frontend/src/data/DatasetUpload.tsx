import { Code, Stack, Text } from "@mantine/core";
import { useState } from "react";
import type { Api } from "../api/client";
import { useUpload } from "../api/useUpload";
import { useProject } from "../project/context";
import { CodeBlock } from "../ui/CodeBlock";
import { Columns } from "../ui/Columns";
import { FileDrop } from "../ui/FileDrop";
import { Panel } from "../ui/Panel";
import { PresetField } from "./ImageFields";
import { TokenizerField } from "./settingsFields";

export function DatasetUpload({ onDone }: { onDone: (dataset: Api["Dataset"]) => void }) {
  const { project, summary } = useProject();
  const [settings, setSettings] = useState<Api["SampleSettings"]>({});
  const fieldProps = {
    settings,
    update: (changes: typeof settings) => setSettings({ ...settings, ...changes }),
  };
  const upload = useUpload((files, sendFiles) =>
    sendFiles<Api["Dataset"]>(`/api/projects/${project.id}/datasets`, files, {
      settings: JSON.stringify(settings),
    }),
  );
  const arrayArguments = summary.inputs
    .map(({ name }) => `    ${JSON.stringify(name)}: ...,\n`)
    .join("");
  return (
    <>
      <FileDrop
        title="Drop samples, or click to choose"
        upload={upload}
        onDone={onDone}
        height={190}
      >
        Files, a directory, a zip or a tarball. They are checked against the model at once, and the
        settings below can be changed afterwards.
      </FileDrop>
      <Columns minWidth={280}>
        <Panel title="Arrays">
          <Stack gap="xs">
            <Text size="sm" c="dimmed">
              One <Code>.npz</Code> with the samples along axis 0, or one file for each sample.
              Labels are optional.
            </Text>
            <CodeBlock
              label="Saving arrays"
              code={`np.savez("samples", **{\n${arrayArguments}    "labels": ...,\n})`}
            />
          </Stack>
        </Panel>
        <Panel title="Images">
          <Stack gap="xs">
            <Text size="sm" c="dimmed">
              Labelled by subdirectory, CSV, YOLO text, COCO JSON or masks. Add the model's{" "}
              <Code>preprocessor_config.json</Code>, or choose a preset.
            </Text>
            <PresetField {...fieldProps} />
          </Stack>
        </Panel>
        <Panel title="Text, tables and audio">
          <Stack gap="xs">
            <Text size="sm" c="dimmed">
              CSV, JSON Lines, Parquet, one text a line, WAV or FLAC. For text, add the model's{" "}
              <Code>tokenizer.json</Code>, or name its tokenizer.
            </Text>
            <TokenizerField {...fieldProps} />
          </Stack>
        </Panel>
      </Columns>
    </>
  );
}
