import { Badge, Group, Paper, Text, Tooltip } from "@mantine/core";
import type { ReactNode } from "react";
import { Term } from "../glossary/Term";
import { GLOSSARY, type TermName } from "../glossary/terms";

type Source = "Measured" | "Predicted";

export function SourceBadge({ source }: { source: Source }) {
  return (
    <Tooltip label={GLOSSARY[source]}>
      <Badge size="sm" px={6} color={source === "Measured" ? "leaf" : "gray"} flex="none">
        {source.toLowerCase()}
      </Badge>
    </Tooltip>
  );
}

interface Props {
  label: string;
  term?: TermName;
  value: string;
  detail?: ReactNode;
  source?: Source;
}

/** A headline metric with its label, and whether it was measured or predicted. */
export function Stat({ label, term, value, detail, source }: Props) {
  return (
    <Paper withBorder p="sm" role="group" aria-label={label}>
      <Group justify="space-between" gap={2} mih={18}>
        <Text size="xs" c="dimmed" fw={500}>
          {term ? <Term name={term}>{label}</Term> : label}
        </Text>
        {source && <SourceBadge source={source} />}
      </Group>
      <Text component="output" aria-live="off" display="block" fz={24} fw={620} lh={1.35}>
        {value}
      </Text>
      <Text size="xs" c="dimmed">
        {detail}
      </Text>
    </Paper>
  );
}
