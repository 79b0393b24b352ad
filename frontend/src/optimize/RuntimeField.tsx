import { Group, Radio, Text } from "@mantine/core";
import type { Api } from "../api/client";
import { Columns } from "../ui/Columns";

type Runtime = Api["Measurement"]["runtime"];

const RUNTIMES: Record<Runtime, { title: string; description: string }> = {
  billhook: {
    title: "With Billhook's kernels",
    description:
      "The fastest. Deploy a compiled model in ONNX Runtime from any language, or use Billhook's Python engine.",
  },
  onnxruntime: {
    title: "In ONNX Runtime alone",
    description:
      "A standard ONNX file with no extra library. Uses int8 and removes channels and heads.",
  },
};

interface Props {
  value: Runtime;
  onChange: (runtime: Runtime) => void;
  error: string | undefined;
}

export function RuntimeField({ value, onChange, error }: Props) {
  return (
    <Radio.Group
      aria-label="Runtime"
      value={value}
      error={error}
      onChange={(runtime) => onChange(runtime as Runtime)}
    >
      <Columns minWidth={280}>
        {Object.entries(RUNTIMES).map(([runtime, { title, description }]) => (
          <Radio.Card
            key={runtime}
            value={runtime}
            p="sm"
            display="flex"
            bd={runtime === value ? "1px solid var(--mantine-color-anchor)" : undefined}
          >
            <Group wrap="nowrap" align="flex-start" gap="sm">
              <Radio.Indicator />
              <div>
                <Text size="sm" fw={600}>
                  {title}
                </Text>
                <Text size="xs" c="dimmed">
                  {description}
                </Text>
              </div>
            </Group>
          </Radio.Card>
        ))}
      </Columns>
    </Radio.Group>
  );
}
