import { Anchor, Badge, Box, Flex, Select, Stack, Table, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { getEngineLabel } from "../api/system";
import { useMeasureLabel } from "../data/useSampleChoices";
import { useProject } from "../project/context";
import { getSelectWidth } from "../project/selectOptions";
import {
  formatBytes,
  formatConditions,
  formatCount,
  formatInterval,
  formatMilliseconds,
  formatPoints,
  formatScore,
  formatSpeedup,
} from "../ui/format";
import { Message } from "../ui/Message";
import { Panel } from "../ui/Panel";
import { QueryBoundary } from "../ui/QueryBoundary";
import { setSearchParameters } from "../ui/useSearchParameter";
import { LeaderboardChart } from "./LeaderboardChart";

type Group = Api["LeaderboardGroup"];
type Entry = Api["LeaderboardEntry"];

const STATUS_BADGES: Record<Entry["status"], { label: string; color: string }> = {
  original: { label: "original", color: "gray" },
  baseline: { label: "baseline", color: "gray" },
  predicted: { label: "predicted", color: "gray" },
  met: { label: "goal met", color: "leaf" },
  missed: { label: "goal missed", color: "red" },
  undecided: { label: "undecided", color: "yellow" },
  no_gain: { label: "no gain", color: "yellow" },
};

/** Return undefined for an exact value, such as the original's agreement with itself. */
function describeInterval(interval: Entry["quality"]): string | undefined {
  return interval && interval.high - interval.low > 1e-3 ? formatInterval(interval) : undefined;
}

function describeGroup({ shapes, cores, dataset_name }: Group): string {
  return `${formatConditions(shapes, cores)}, ${dataset_name ?? "deleted samples"}`;
}

/** Compares the original, plain int8 and all results that were measured under the same conditions. */
export function LeaderboardPanel({ selectedId }: { selectedId: string }) {
  const { project } = useProject();
  const query = useQuery({
    queryKey: ["leaderboard", project.id],
    queryFn: () =>
      unwrapResponse(
        client.GET("/api/projects/{project_id}/leaderboard", getProjectParams(project.id)),
      ),
  });
  return (
    <QueryBoundary query={query} height={280}>
      {({ groups }) => groups.length > 0 && <GroupView groups={groups} selectedId={selectedId} />}
    </QueryBoundary>
  );
}

function GroupView({ groups, selectedId }: { groups: Group[]; selectedId: string }) {
  const [requestedIndex, setRequestedIndex] = useState<number>();
  const selectedIndex = groups.findIndex(({ entries }) =>
    entries.some(({ model_id }) => model_id === selectedId),
  );
  const groupIndex = Math.min(groups.length - 1, requestedIndex ?? Math.max(0, selectedIndex));
  const group = groups[groupIndex] as Group;
  const measureLabel = useMeasureLabel(group.measure);
  const options = groups.map((group, index) => ({
    value: `${index}`,
    label: describeGroup(group),
  }));
  const groupPicker = groups.length > 1 && (
    <Select
      size="xs"
      aria-label="Conditions"
      w={getSelectWidth(options)}
      data={options}
      value={`${groupIndex}`}
      onChange={(index) => setRequestedIndex(Number(index))}
    />
  );
  const otherGroupsHint =
    groups.length > 1 ? " Results under other conditions are listed separately." : "";
  return (
    <Panel
      title="Leaderboard"
      hint={`Measured at ${describeGroup(group)} (${formatCount(group.sample_count, "test sample")}). CPU: ${group.cpu}.${otherGroupsHint}`}
      actions={groupPicker}
    >
      <Stack gap="sm">
        <Text size="sm">
          <Message text={group.reason} />
        </Text>
        <Flex gap="md" wrap="wrap">
          <Box
            flex="3 1 640px"
            miw={0}
            style={{ overflowX: "auto" }}
            tabIndex={0}
            role="region"
            aria-label="Leaderboard"
          >
            <Table verticalSpacing={6} horizontalSpacing={6}>
              <Table.Thead>
                <Table.Tr>
                  {["Model", "Speed-up", measureLabel, "Drop", "Size", "Status"].map((title) => (
                    <Table.Th key={title}>{title}</Table.Th>
                  ))}
                </Table.Tr>
              </Table.Thead>
              <Table.Tbody>
                {group.entries.map((entry, index) => (
                  <EntryRow
                    key={`${entry.model_id} ${entry.label} ${entry.runtime}`}
                    entry={entry}
                    isSelected={entry.model_id === selectedId}
                    isRecommended={index === group.recommended_index}
                  />
                ))}
              </Table.Tbody>
            </Table>
          </Box>
          {group.entries.some(({ speedup }) => speedup !== null) && (
            <Box flex="2 1 320px" miw={0}>
              <LeaderboardChart group={group} measureLabel={measureLabel} selectedId={selectedId} />
            </Box>
          )}
        </Flex>
      </Stack>
    </Panel>
  );
}

function EntryRow({
  entry,
  isSelected,
  isRecommended,
}: {
  entry: Entry;
  isSelected: boolean;
  isRecommended: boolean;
}) {
  const { model_id, label, role, runtime, latency_ms, speedup, quality, drop, size, status } =
    entry;
  const badge = STATUS_BADGES[status];
  const name =
    role === "result" ? (
      <Anchor
        component="button"
        size="sm"
        ta="left"
        c="inherit"
        fw={isSelected ? 650 : 400}
        underline="always"
        onClick={() => setSearchParameters({ model: model_id })}
      >
        {label}
      </Anchor>
    ) : (
      label
    );
  return (
    <Table.Tr aria-current={isSelected || undefined} style={{ verticalAlign: "top" }}>
      <Cell detail={getEngineLabel(runtime)} wraps>
        {name}
      </Cell>
      <Cell detail={formatMilliseconds(latency_ms)}>{formatSpeedup(speedup)}</Cell>
      <Cell detail={describeInterval(quality)}>{formatScore(quality?.value)}</Cell>
      {role === "original" ? (
        <Cell>–</Cell>
      ) : (
        <Cell detail={describeInterval(drop)}>{formatPoints(drop?.value)}</Cell>
      )}
      <Cell>{formatBytes(size)}</Cell>
      <Table.Td>
        <Stack gap={2} align="flex-start" w="max-content">
          {isRecommended && <Badge variant="filled">recommended</Badge>}
          <Badge color={badge.color}>{badge.label}</Badge>
        </Stack>
      </Table.Td>
    </Table.Tr>
  );
}

function Cell({
  children,
  detail,
  wraps,
}: {
  children: ReactNode;
  detail?: string | null;
  wraps?: boolean;
}) {
  return (
    <Table.Td style={{ whiteSpace: wraps ? undefined : "nowrap" }}>
      {children}
      <Text size="xs" c="dimmed">
        {detail}
      </Text>
    </Table.Td>
  );
}
