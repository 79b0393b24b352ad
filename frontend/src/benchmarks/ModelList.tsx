import { Menu, Stack, Table, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Download, FileOutput } from "lucide-react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { useDownload } from "../api/useDownload";
import { useUpload } from "../api/useUpload";
import { JobStatus } from "../jobs/JobStatus";
import { useItems, useProject } from "../project/context";
import { ItemMenu } from "../project/ItemPicker";
import { FileDrop } from "../ui/FileDrop";
import { formatBytes } from "../ui/format";
import { Panel } from "../ui/Panel";

const ORIGIN_LABELS = {
  upload: "Uploaded",
  hub: "From Hugging Face",
  plan: "Optimized",
  export: "Converted",
};

export function ModelList() {
  const { project, model: original } = useProject();
  const upload = useUpload((files, send) => send(`/api/projects/${project.id}/models`, files));
  const body = useItems("model").items.map((model) => [
    model.ready ? model.label : <JobStatus key="job" job={model.job} title={model.label} />,
    <Text key="origin" inherit c="dimmed">
      {model.id === original.id ? "The original" : ORIGIN_LABELS[model.origin]}
    </Text>,
    model.ready ? formatBytes(model.size) : "–",
    <ModelMenu key="menu" model={model} />,
  ]);
  return (
    <Panel title="This project's models">
      <Stack gap="sm">
        <Table data={{ head: ["Name", "Origin", "Size", "More"], body }} />
        <FileDrop title="Add a model" upload={upload} height={90}>
          Such as one that you fine-tuned with a recipe, to time it and compare it.
        </FileDrop>
      </Stack>
    </Panel>
  );
}

function ModelMenu({ model }: { model: Api["Model"] }) {
  const download = useDownload();
  const convert = useMutation({
    mutationFn: (initializers: "sparse" | "dense") =>
      unwrapResponse(
        client.POST("/api/models/{item_id}/exports", {
          ...getItemParams(model.id),
          body: { initializers },
        }),
      ),
  });
  return (
    <ItemMenu kind="model" item={model}>
      {model.ready && (
        <>
          <Menu.Item
            onClick={() => download.mutate(`/api/models/${model.id}/download`)}
            leftSection={<Download size={15} />}
          >
            Download
          </Menu.Item>
          {(["sparse", "dense"] as const).map((initializers) => (
            <Menu.Item
              key={initializers}
              leftSection={<FileOutput size={15} />}
              onClick={() => convert.mutate(initializers)}
            >
              Copy with {initializers} initializers
            </Menu.Item>
          ))}
        </>
      )}
    </ItemMenu>
  );
}
