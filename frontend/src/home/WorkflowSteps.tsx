import { Group, Text, ThemeIcon } from "@mantine/core";
import { Columns } from "../ui/Columns";

const STEPS = {
  Confirm:
    "Billhook detects the task and the preprocessing, and scores the original on your samples.",
  Optimize: "It prunes and quantizes layer by layer, and measures the result against plain int8.",
  Deploy: "Download a standard ONNX file, or a compiled model for ONNX Runtime in any language.",
};

export function WorkflowSteps() {
  return (
    <Columns minWidth={260}>
      {Object.entries(STEPS).map(([title, text], index) => (
        <Group key={title} align="flex-start" wrap="nowrap" gap="sm" py="md">
          <ThemeIcon variant="light" radius="xl" fz="sm" fw={600}>
            {index + 1}
          </ThemeIcon>
          <div>
            <Text fw={600}>{title}</Text>
            <Text size="sm" c="dimmed">
              {text}
            </Text>
          </div>
        </Group>
      ))}
    </Columns>
  );
}
