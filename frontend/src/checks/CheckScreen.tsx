import { Badge, Code, Group, Select, Spoiler, Table, Text } from "@mantine/core";
import { ShieldCheck } from "lucide-react";
import { type ReactNode, useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useItems, useProject } from "../project/context";
import { ItemField } from "../project/fields";
import { JobScreen, type OnJobStarted } from "../project/JobScreen";
import { toSelectOptions } from "../project/selectOptions";
import { FormDialog } from "../ui/FormDialog";
import { formatCount } from "../ui/format";
import { Message } from "../ui/Message";
import { Notes } from "../ui/Notes";
import { Panel } from "../ui/Panel";

const SEVERITY_COLORS = { error: "red", warning: "yellow", info: "gray" };

export function CheckScreen({ viewSwitch }: { viewSwitch: ReactNode }) {
  const { model } = useProject();
  const items = { models: useItems("model").ready, datasets: useItems("dataset").ready };
  return (
    <JobScreen
      kind="check"
      title="Checks"
      description="What is wrong or wasteful in a model, and how to fix it."
      icon={ShieldCheck}
      emptyText="A check finds unused and invalid parts, NaN and infinite values, a batch axis that only looks dynamic, and operators that fall back to ONNX Runtime."
      header={viewSwitch}
      renderForm={(onDone) => <NewCheck original={model} {...items} onDone={onDone} />}
      renderResult={({ result }) => result && <FindingTable report={result} />}
    />
  );
}

interface NewCheckProps {
  original: Api["Model"];
  models: Api["Model"][];
  datasets: Api["Dataset"][];
  onDone: OnJobStarted;
}

function NewCheck({ original, models, datasets, onDone }: NewCheckProps) {
  const [model_id, setModel] = useState<string | null>(original.id);
  const [dataset_id, setDataset] = useState(datasets[0]?.id ?? null);
  const submit = () =>
    unwrapResponse(
      client.POST("/api/projects/{project_id}/checks", {
        ...getProjectParams(original.project_id),
        body: { model_id, dataset_id },
      }),
    );
  return (
    <FormDialog action="Start" submit={submit} onDone={onDone}>
      <Select label="Model" data={toSelectOptions(models)} value={model_id} onChange={setModel} />
      <ItemField label="Samples" items={datasets} value={dataset_id} onChange={setDataset} />
    </FormDialog>
  );
}

function FindingTable({
  report: { errors, warnings, findings, notes },
}: {
  report: Api["CheckReport"];
}) {
  const title =
    errors + warnings
      ? `${formatCount(errors, "error")}, ${formatCount(warnings, "warning")}`
      : "No errors and no warnings";
  const findingGroups = Map.groupBy(findings, ({ message, remedy }) => `${message} ${remedy}`);
  return (
    <Panel
      title={title}
      hint={
        findings.length === 0 &&
        "The model is valid, its values are finite, and no part of it is unused."
      }
    >
      {findings.length > 0 && (
        <Table verticalSpacing="xs" layout="fixed">
          <Table.Thead>
            <Table.Tr>
              <Table.Th w={100}>Severity</Table.Th>
              <Table.Th>Finding</Table.Th>
              <Table.Th>Remedy</Table.Th>
            </Table.Tr>
          </Table.Thead>
          <Table.Tbody>
            {[...findingGroups].map(([key, group]) => (
              <FindingRow key={key} group={group} />
            ))}
          </Table.Tbody>
        </Table>
      )}
      <Notes notes={notes} />
    </Panel>
  );
}

/** One finding with every node or tensor that it applies to. */
function FindingRow({ group }: { group: Api["Finding"][] }) {
  const { severity, message, remedy } = group[0] as Api["Finding"];
  const locations = [...new Set(group.flatMap(({ node, tensor }) => node ?? tensor ?? []))];
  return (
    <Table.Tr style={{ verticalAlign: "top" }}>
      <Table.Td>
        <Badge color={SEVERITY_COLORS[severity]}>{severity}</Badge>
      </Table.Td>
      <Table.Td>
        <Text size="sm" mb={4}>
          <Message text={message} />
        </Text>
        <Spoiler maxHeight={50} showLabel={`Show all ${locations.length}`} hideLabel="Show fewer">
          <Group gap={4}>
            {locations.map((location) => (
              <Code key={location}>{location}</Code>
            ))}
          </Group>
        </Spoiler>
      </Table.Td>
      <Table.Td>
        <Message text={remedy} />
      </Table.Td>
    </Table.Tr>
  );
}
