import { Stack } from "@mantine/core";
import { useMutation, useQuery } from "@tanstack/react-query";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { JobStatus } from "../jobs/JobStatus";
import { useItems } from "../project/context";
import { ActionButton } from "../ui/ActionButton";
import { DownloadButton } from "../ui/DownloadButton";
import { formatBytes } from "../ui/format";
import { QueryBoundary } from "../ui/QueryBoundary";
import { FileRow } from "./FileRow";
import { Snippets } from "./Snippets";

const DESCRIPTIONS = {
  billhook:
    "Every runtime reads it, but only Billhook's engine skips the zeros and reaches the measured speed.",
  onnxruntime: "Reaches the measured speed in ONNX Runtime, with no extra library.",
};

/** The standard ONNX file and its copy with sparse initializers, with the Python that runs them. */
export function StandardModel({
  model,
  runtime,
}: {
  model: Api["Model"];
  runtime: keyof typeof DESCRIPTIONS;
}) {
  const itemParams = getItemParams(model.id);
  const sparseCopy = useItems("model").items.find(
    ({ origin, parent_id }) => origin === "export" && parent_id === model.id,
  );
  const createSparseCopy = useMutation({
    mutationFn: () =>
      unwrapResponse(
        client.POST("/api/models/{item_id}/exports", {
          ...itemParams,
          body: { initializers: "sparse" },
        }),
      ),
  });
  const code = useQuery({
    queryKey: ["code", model.id, model.label],
    queryFn: () => unwrapResponse(client.GET("/api/models/{item_id}/code", itemParams)),
    staleTime: "static",
  });
  return (
    <Stack gap="sm">
      <FileRow title="Standard file" description={DESCRIPTIONS[runtime]}>
        <DownloadButton size="xs" variant="default" path={`/api/models/${model.id}/download`}>
          Standard file ({formatBytes(model.size)})
        </DownloadButton>
      </FileRow>
      <FileRow
        title="With sparse initializers"
        description="Omits zeros wherever that is smaller. Billhook and ONNX Runtime read it."
      >
        {sparseCopy?.ready && (
          <DownloadButton
            size="xs"
            variant="default"
            path={`/api/models/${sparseCopy.id}/download`}
          >
            Sparse file ({formatBytes(sparseCopy.size)})
          </DownloadButton>
        )}
        {!sparseCopy && (
          <ActionButton
            size="xs"
            variant="default"
            loading={createSparseCopy.isPending}
            onClick={() => createSparseCopy.mutate()}
          >
            Write this file
          </ActionButton>
        )}
      </FileRow>
      {sparseCopy && !sparseCopy.ready && <JobStatus job={sparseCopy.job} />}
      <FileRow
        title="Training recipe"
        description="Reaches the same zeros and int8 by fine-tuning in PyTorch or Keras."
      >
        <DownloadButton size="xs" variant="default" path={`/api/models/${model.id}/recipe`}>
          Recipe
        </DownloadButton>
      </FileRow>
      <QueryBoundary query={code} height={150}>
        {({ python, snippets }) => (
          <Snippets snippets={runtime === "billhook" ? { Python: python } : snippets} />
        )}
      </QueryBoundary>
    </Stack>
  );
}
