import { Badge, Box, ColorSwatch, Group, Mark, Stack, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Api } from "../api/client";
import { usePalette } from "../charts/palette";
import { formatNumber, formatPercent } from "../ui/format";

type Sample = Api["ChangedSample"];
type Answer = Api["DisplayedAnswer"];

interface Props {
  title: string;
  sample: Sample;
  answer: Answer;
  /** The other model's answer. Entries that it lacks are emphasized. */
  otherAnswer: Answer;
}

const MAX_IMAGE_HEIGHT = 220;

/** Whether the answers are drawn on the sample, so that each needs its own copy of it. */
export function hasOverlay({ original, changed }: Sample): boolean {
  return [original, changed].some(
    ({ boxes, mask, entities }) => boxes.length > 0 || mask || entities.length > 0,
  );
}

/** One model's answer: classes, boxes, a mask, entities, a ranking or a transcript. */
export function AnswerView({ title, sample, answer, otherAnswer }: Props) {
  const isAnnotated = hasOverlay(sample);
  const hasList = answer.labels.length + answer.ranking.length > 0;
  return (
    <Stack gap={4} miw={0} role="group" aria-label={title}>
      <Text size="xs" c="dimmed" fw={550}>
        {title}
      </Text>
      {isAnnotated && sample.image && <AnnotatedImage sample={sample} answer={answer} />}
      {isAnnotated && sample.text && <TaggedText text={sample.text} entities={answer.entities} />}
      {!hasList && <Text size="sm">{answer.text ?? answer.summary}</Text>}
      <ScoreList
        entries={answer.labels}
        otherEntries={otherAnswer.labels}
        formatScore={formatPercent}
      />
      <ScoreList
        entries={answer.ranking}
        otherEntries={otherAnswer.ranking}
        formatScore={formatNumber}
      />
      <Group gap="xs">
        {answer.mask_classes.map(({ label, colour, fraction }) => (
          <Group key={label} gap={4} fz="xs">
            <ColorSwatch color={colour} size={10} withShadow={false} />
            {label} {formatPercent(fraction)}
          </Group>
        ))}
      </Group>
    </Stack>
  );
}

interface ScoreListProps {
  entries: Api["ScoredLabel"][];
  otherEntries: Api["ScoredLabel"][];
  formatScore: (score: number) => string;
}

/** A ranked list. An entry is bold if the other list has another one at its rank. */
function ScoreList({ entries, otherEntries, formatScore }: ScoreListProps) {
  return entries.map(({ label, score }, rank) => (
    // biome-ignore lint/suspicious/noArrayIndexKey: labels can repeat, and the list is static
    <Group key={rank} gap="xs" wrap="nowrap" justify="space-between">
      <Text size="sm" truncate title={label} fw={otherEntries[rank]?.label === label ? 400 : 620}>
        {label}
      </Text>
      <Text size="xs" c="dimmed" flex="none">
        {formatScore(score)}
      </Text>
    </Group>
  ));
}

function AnnotatedImage({ sample, answer }: { sample: Sample; answer: Answer }) {
  const { series } = usePalette();
  const [height = 1, width = 1] = sample.image_size;
  // Both answers index the same label list, so a class has one color in both images.
  const labels = [
    ...new Set([...sample.original.boxes, ...sample.changed.boxes].map(({ label }) => label)),
  ];
  const toPercent = (value: number, size: number) => `${(100 * value) / size}%`;
  const fillStyle = { position: "absolute", inset: 0, width: "100%", height: "100%" } as const;
  return (
    <Box
      pos="relative"
      w={`min(100%, ${(MAX_IMAGE_HEIGHT * width) / height}px)`}
      bdrs="sm"
      style={{ aspectRatio: width / height, overflow: "hidden" }}
    >
      <img src={sample.image ?? undefined} alt={sample.name} style={fillStyle} />
      {answer.mask && (
        <img
          src={answer.mask}
          alt="Mask"
          style={{ ...fillStyle, opacity: 0.55, imageRendering: "pixelated" }}
        />
      )}
      {answer.boxes.map(({ label, score, left, top, right, bottom }) => (
        <Box
          key={`${label} ${left} ${top} ${right} ${bottom}`}
          pos="absolute"
          left={toPercent(left, width)}
          top={toPercent(top, height)}
          w={toPercent(right - left, width)}
          h={toPercent(bottom - top, height)}
          bd={`2px solid ${series[labels.indexOf(label) % series.length]}`}
          data-box={label}
        >
          <Text fz={10} lh={1.3} px={2} w="max-content" c="white" bg="dark.8">
            {label} · {Math.round(100 * score)}%
          </Text>
        </Box>
      ))}
    </Box>
  );
}

function TaggedText({ text, entities }: { text: string; entities: Api["Entity"][] }) {
  const codePoints = [...text]; // The spans count code points, and JavaScript indexes UTF-16 units.
  const parts: ReactNode[] = [];
  let offset = 0;
  for (const { label, start, end } of entities) {
    parts.push(
      codePoints.slice(offset, start).join(""),
      <Mark
        key={`${start} ${end}`}
        c="inherit"
        bg="var(--mantine-color-leaf-light)"
        px={3}
        bdrs="sm"
      >
        {codePoints.slice(Math.max(start, offset), end).join("")}
        <Badge component="span" size="xs" variant="filled" ml={4}>
          {label}
        </Badge>
      </Mark>,
    );
    offset = Math.max(offset, end);
  }
  return (
    <Text size="sm">
      {parts}
      {codePoints.slice(offset).join("")}
    </Text>
  );
}
