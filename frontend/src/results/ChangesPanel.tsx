import { Box, Button, Group, Image, Paper, SimpleGrid, Stack, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getItemParams } from "../api/items";
import { useMeasureLabel } from "../data/useSampleChoices";
import { Columns } from "../ui/Columns";
import { type Column, DataTable } from "../ui/DataTable";
import { formatCount, formatInteger, formatPoints, formatScore } from "../ui/format";
import { createMeterColumn, createNumberColumn } from "../ui/numericColumns";
import { Panel } from "../ui/Panel";
import { QueryBoundary } from "../ui/QueryBoundary";
import { AnswerView, hasOverlay } from "./AnswerView";

const INITIAL_SAMPLE_COUNT = 4;

const ANSWER_DESCRIPTIONS: Partial<Record<Api["Changes"]["task"], string>> = {
  embedding: ", shown with their nearest neighbours among the test samples",
  reranking: ", shown with their scores or ranked documents",
  language_model: ", shown with the most likely next tokens",
};

export function ChangesSection({ modelId }: { modelId: string }) {
  const query = useQuery({
    queryKey: ["changes", modelId],
    queryFn: () =>
      unwrapResponse(client.GET("/api/models/{item_id}/changes", getItemParams(modelId))),
    staleTime: "static",
  });
  return (
    <QueryBoundary query={query}>{(changes) => <ChangesPanel changes={changes} />}</QueryBoundary>
  );
}

/** The test samples whose answers changed most, and the quality drop by class. */
function ChangesPanel({ changes }: { changes: Api["Changes"] }) {
  const { task, samples, classes, changed_count, sample_count } = changes;
  const [isExpanded, setExpanded] = useState(false);
  const visibleSamples = isExpanded ? samples : samples.slice(0, INITIAL_SAMPLE_COUNT);
  const expandButton = samples.length > INITIAL_SAMPLE_COUNT && (
    <Button size="xs" variant="default" onClick={() => setExpanded(!isExpanded)}>
      {isExpanded ? "Show fewer" : `Show all ${samples.length}`}
    </Button>
  );
  return (
    <>
      <Panel
        title="What changed"
        hint={`${formatInteger(changed_count)} of ${formatCount(sample_count, "test sample")} got a different answer.${samples.length ? ` These moved most${ANSWER_DESCRIPTIONS[task] ?? ""}.` : ""}`}
        actions={expandButton}
      >
        {samples.length > 0 && (
          <Columns minWidth={460}>
            {visibleSamples.map((sample, index) => (
              // biome-ignore lint/suspicious/noArrayIndexKey: names can repeat, and the list is static
              <SampleCard key={index} sample={sample} />
            ))}
          </Columns>
        )}
      </Panel>
      {classes.length > 0 && <ClassDropTable changes={changes} />}
    </>
  );
}

function SampleCard({ sample }: { sample: Api["ChangedSample"] }) {
  const { name, label, text, image, original, changed } = sample;
  const showsInput = !hasOverlay(sample);
  return (
    <Paper component="article" withBorder p="sm" miw={0}>
      <Stack gap={6}>
        <Text size="xs" c="dimmed" truncate>
          {name}
          {label && ` · label: ${label}`}
        </Text>
        {showsInput && text && (
          <Text size="sm" lineClamp={3} title={text}>
            {text}
          </Text>
        )}
        <Group align="flex-start" wrap="nowrap">
          {showsInput && image && (
            <Image src={image} alt={name} w={104} h={104} fit="contain" flex="none" />
          )}
          <Box flex={1} miw={0}>
            <SimpleGrid cols={2}>
              <AnswerView
                title="Original"
                sample={sample}
                answer={original}
                otherAnswer={changed}
              />
              <AnswerView
                title="Optimized"
                sample={sample}
                answer={changed}
                otherAnswer={original}
              />
            </SimpleGrid>
          </Box>
        </Group>
      </Stack>
    </Paper>
  );
}

function ClassDropTable({ changes: { classes, measure, labelled } }: { changes: Api["Changes"] }) {
  const measureLabel = useMeasureLabel(measure);
  const rows = classes.map((classDrop, index) => ({ ...classDrop, id: `${index}` }));
  const columns: Column<(typeof rows)[number]>[] = [
    { title: "Class", sortBy: ({ label }) => label, renderCell: ({ label }) => label },
    createNumberColumn("Count", ({ count }) => count, formatInteger),
    createNumberColumn("Original", ({ original }) => original, formatScore),
    createNumberColumn("Optimized", ({ changed }) => changed, formatScore),
    createMeterColumn("Drop", "loss", rows, ({ drop }) => drop, formatPoints),
  ];
  return (
    <Panel
      title="Drop by class"
      hint={`${measureLabel} against ${labelled ? "the labels" : "the original's answers"}. A class with a small count has a wide margin of error.`}
    >
      <DataTable label="Drop by class" rows={rows} columns={columns} height={240} />
    </Panel>
  );
}
