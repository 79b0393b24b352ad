import { Badge, Button, FileButton, Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useMemo } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { queryClient } from "../api/queryClient";
import { useUpload } from "../api/useUpload";
import { JobStatus } from "../jobs/JobStatus";
import { LayerDataTable } from "../layers/LayerDataTable";
import { LayerSearch, useSearchedLayers } from "../layers/LayerSearch";
import { useProject } from "../project/context";
import { NAMES_QUERY_KEY } from "../project/useLayerNames";
import { CellInput } from "../ui/CellInput";
import type { Column } from "../ui/DataTable";
import { formatCount, formatShape } from "../ui/format";
import { Notice } from "../ui/Notice";
import { Panel } from "../ui/Panel";

type Row = Api["ParameterName"] & { id: string };

const CERTAINTY_COLORS = {
  unknown: "red",
  likely: "yellow",
  certain: "leaf",
  confirmed: "leaf",
};
const getCertaintyRank = (row: Row) => Object.keys(CERTAINTY_COLORS).indexOf(row.certainty);

export function NameTable({ names }: { names: readonly Api["ParameterName"][] }) {
  const { model } = useProject();

  const allRows = useMemo(() => names.map((name) => ({ ...name, id: name.layer })), [names]);
  const rows = useSearchedLayers(allRows);
  const upload = useUpload((files, sendFiles) => sendFiles(`/api/models/${model.id}/names`, files));

  // Corrections are stored with the model, so all its plans and imported recipes use them.
  const correctName = useMutation({
    mutationFn: ({ layer, name }: { layer: string; name: string | null }) =>
      unwrapResponse(
        client.PATCH("/api/models/{item_id}/names", {
          ...getItemParams(model.id),
          body: { corrections: { [layer]: name } },
        }),
      ),
    onSuccess: (names) =>
      queryClient.setQueriesData({ queryKey: [NAMES_QUERY_KEY, model.id] }, names),
    meta: { showsError: true },
  });
  const lastEdit = correctName.isSuccess ? undefined : correctName.variables;

  const columns: Column<Row>[] = [
    {
      title: "Tensor in the file",
      width: 220,
      sortBy: ({ id }) => id,
      renderCell: ({ id }) => <span title={id}>{id}</span>,
    },
    {
      title: "Parameter in PyTorch",
      sortBy: ({ name }) => name ?? "",
      renderCell: ({ id, name }) => (
        <CellInput
          label={`Name of ${id}`}
          text={(lastEdit?.layer === id ? lastEdit.name : null) ?? name ?? ""}
          parse={(text) => ({ value: text || null })}
          serverError={lastEdit?.layer === id ? correctName.error?.message : undefined}
          onCommit={(name) => correctName.mutate({ layer: id, name })}
        />
      ),
    },
    { title: "Shape", width: 142, renderCell: ({ shape }) => formatShape(shape) },
    {
      title: "Certainty",
      width: 104,
      sortBy: getCertaintyRank,
      renderCell: ({ certainty, evidence }) => (
        <Badge color={CERTAINTY_COLORS[certainty]} title={evidence}>
          {certainty}
        </Badge>
      ),
    },
  ];
  const unknownCount = names.filter(({ name }) => name === null).length;
  const actions = (
    <>
      <LayerSearch />
      <FileButton
        key={upload.submittedAt}
        inputProps={{ "aria-label": "Checkpoint" }}
        onChange={(file) => file && upload.mutate([file])}
      >
        {(props) => (
          <Button {...props} size="xs" variant="default" loading={upload.isPending}>
            Match against a checkpoint
          </Button>
        )}
      </FileButton>
    </>
  );
  return (
    <Panel
      title="Parameter names"
      hint={`${unknownCount ? `${formatCount(unknownCount, "name")} could not be restored. ` : ""}They must be those of your PyTorch model. Edit one to correct it for all plans, or upload a safetensors file or a list of names and shapes.`}
      actions={actions}
    >
      <Stack gap="xs">
        {upload.error && <Notice kind="error">{upload.error.message}</Notice>}
        {model.job.kind === "names" && model.job.state !== "succeeded" && (
          <JobStatus job={model.job} />
        )}
        <LayerDataTable label="Parameter names" rows={rows} columns={columns} height={380} />
      </Stack>
    </Panel>
  );
}
