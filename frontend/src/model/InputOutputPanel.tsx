import { Button, Stack, Table, Text } from "@mantine/core";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { useProject } from "../project/context";
import { ShapeFields } from "../project/fields";
import { isDynamic, type Shapes } from "../project/shapes";
import { FormDialog, openDialog } from "../ui/FormDialog";
import { formatShape } from "../ui/format";
import { Notes } from "../ui/Notes";
import { Panel } from "../ui/Panel";

type Port = Api["PortSummary"];

export function InputOutputPanel() {
  const { model, summary } = useProject();
  const { inputs, outputs, notes } = summary;
  const createRowRenderer = (direction: string) => (port: Port) => [
    <>
      <Text span inherit c="dimmed">
        {direction}
      </Text>{" "}
      {port.name}
    </>,
    port.dtype,
    formatShape(port.declared),
    formatShape(port.shape),
  ];
  const editButton = inputs.some(isDynamic) && (
    <Button
      size="xs"
      variant="default"
      onClick={() =>
        openDialog(
          "Input shapes",
          <ShapesForm modelId={model.id} inputs={inputs.filter(isDynamic)} />,
        )
      }
    >
      Edit shapes
    </Button>
  );
  return (
    <Panel title="Inputs and outputs" actions={editButton}>
      <Stack gap="xs">
        <Table
          data={{
            head: ["Name", "Type", "Declared", "Resolved"],
            body: [
              ...inputs.map(createRowRenderer("in")),
              ...outputs.map(createRowRenderer("out")),
            ],
          }}
        />
        <Notes notes={[...notes, ...summary.conversions]} />
      </Stack>
    </Panel>
  );
}

function ShapesForm({ modelId, inputs }: { modelId: string; inputs: Port[] }) {
  const [shapes, setShapes] = useState<Shapes>(
    Object.fromEntries(inputs.flatMap(({ name, shape }) => (shape ? [[name, shape]] : []))),
  );
  const submit = async () =>
    unwrapResponse(
      client.POST("/api/models/{item_id}/inspect", {
        ...getItemParams(modelId),
        body: { shapes },
      }),
    );
  return (
    <FormDialog action="Apply shapes" submit={submit}>
      {(getFieldError) => (
        <>
          <Text size="sm" c="dimmed">
            Use the shapes that you will deploy with. They are the default for new jobs.
          </Text>
          <ShapeFields
            inputs={inputs}
            value={shapes}
            onChange={setShapes}
            error={getFieldError("shapes")}
          />
        </>
      )}
    </FormDialog>
  );
}
