import { Anchor, Button, Group, Select, Table, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { memo } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { useItems } from "../project/context";
import { toSelectOptions } from "../project/selectOptions";
import { describeOutcome } from "../results/describeOutcome";
import { confirmDeletion } from "../ui/confirm";
import { openDialog } from "../ui/FormDialog";
import { formatCount, formatSpeedup, formatTimestamp } from "../ui/format";
import { MoreMenu } from "../ui/MoreMenu";
import { NameForm } from "../ui/NameForm";
import { Panel } from "../ui/Panel";
import { setSearchParameters, useSearchParameter } from "../ui/useSearchParameter";
import { describeGoal } from "./goals";
import { PlanDiff } from "./PlanDiff";
import { getPlanParams } from "./usePlans";

type Version = Api["SavedPlan"];

export const VersionList = memo(
  ({ versions, current }: { versions: Version[]; current?: string }) => {
    const [comparedId, setComparedId] = useSearchParameter("against");
    const [first] = [...versions.filter(({ id }) => id === current), ...versions];
    if (!first) return null;
    const other = versions.find(({ id }) => id === comparedId && id !== first.id);
    const comparisonControls = versions.length > 1 && (
      <Group gap="xs">
        <Select
          size="xs"
          w={260}
          aria-label="Version to compare with"
          placeholder={`Compare ${first.name} with…`}
          data={toSelectOptions(versions).filter(({ value }) => value !== first.id)}
          value={other?.id ?? null}
          onChange={setComparedId}
        />
        {other && (
          <Button size="xs" variant="default" onClick={() => setComparedId(null)}>
            Stop comparing
          </Button>
        )}
      </Group>
    );
    return (
      <>
        <Panel
          title="Versions"
          hint="Applying a plan, or making its recipe, saves it here."
          actions={comparisonControls}
        >
          <Table>
            <Table.Thead>
              <Table.Tr>
                {["Name", "Goal", "Measured", "Saved", "More"].map((title) => (
                  <Table.Th key={title}>{title}</Table.Th>
                ))}
              </Table.Tr>
            </Table.Thead>
            <Table.Tbody>
              {versions.map((version) => (
                <VersionRow key={version.id} version={version} isCurrent={version.id === current} />
              ))}
            </Table.Tbody>
          </Table>
        </Panel>
        {other && <PlanDiff first={first} second={other} />}
      </>
    );
  },
);

function VersionRow({ version, isCurrent }: { version: Version; isCurrent: boolean }) {
  const { id, name, notes, revision, goal } = version;
  const outcome = useItems("model").ready.find((model) => model.plan_id === id)?.outcome;
  const remove = useMutation({
    mutationFn: () => unwrapResponse(client.DELETE("/api/plans/{plan_id}", getPlanParams(id))),
  });
  const save = (name: string, notes: string) =>
    unwrapResponse(
      client.PATCH("/api/plans/{plan_id}", {
        ...getPlanParams(id),
        body: { revision, name, notes },
      }),
    );
  return (
    <Table.Tr aria-current={isCurrent || undefined}>
      <Table.Td>
        <Anchor
          component="button"
          size="sm"
          ta="left"
          fw={isCurrent ? 650 : undefined}
          onClick={() => setSearchParameters({ plan: id, test: null })}
        >
          {name}
        </Anchor>
        <Text size="xs" c="dimmed" style={{ whiteSpace: "pre-line" }}>
          {notes}
        </Text>
      </Table.Td>
      <Table.Td>
        {describeGoal(goal)}
        {goal.overrides?.length ? `, ${formatCount(goal.overrides.length, "override")}` : ""}
      </Table.Td>
      <Table.Td>
        {outcome
          ? `${outcome.speedup === null ? "Unknown speed-up" : formatSpeedup(outcome.speedup)} ${describeOutcome(outcome)}`
          : "–"}
      </Table.Td>
      <Table.Td>{formatTimestamp(version.created_at)}</Table.Td>
      <Table.Td w={60}>
        <MoreMenu
          subject={name}
          editLabel="Edit name and notes"
          onEdit={() =>
            openDialog(
              "Version",
              <NameForm name={name} details={{ label: "Notes", text: notes }} save={save} />,
            )
          }
          onDelete={() =>
            confirmDeletion(name, "Its recipe goes too. Models made from it stay.", remove.mutate)
          }
        />
      </Table.Td>
    </Table.Tr>
  );
}
